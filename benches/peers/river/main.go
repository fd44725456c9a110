// Times jobs on River from the first submit to the last stored result, and prints the seconds.
//
//	river POSTGRES_URL JOBS THREADS BATCH
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"golang.org/x/sync/errgroup"
)

const submitters = 64

type nothing struct {
	Payload string `json:"payload"`
}

func (nothing) Kind() string { return "nothing" }

func main() {
	if err := bench(context.Background(), os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func bench(ctx context.Context, args []string) error {
	usage := errors.New("usage: river POSTGRES_URL JOBS THREADS BATCH")
	if len(args) != 4 {
		return usage
	}
	jobs, badJobs := strconv.Atoi(args[1])
	threads, badThreads := strconv.Atoi(args[2])
	batch, badBatch := strconv.Atoi(args[3])
	if errors.Join(badJobs, badThreads, badBatch) != nil || min(jobs, threads, batch) < 1 {
		return usage
	}

	pool, err := open(ctx, args[0])
	if err != nil {
		return err
	}
	defer pool.Close()

	var runs atomic.Int64
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[nothing]) error {
		runs.Add(1)
		return nil
	}))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		// A fetch takes at most MaxWorkers jobs, so the cooldown between fetches caps throughput.
		FetchCooldown: river.FetchCooldownMin,
		// Finds at once a job whose notification was suppressed during the cooldown.
		FetchPollInterval: river.FetchPollIntervalMin,
		// Completed jobs are kept, as docfold keeps its results.
		CompletedJobRetentionPeriod: -1,
		// The default logger writes to stdout, which is for the result.
		Logger:  slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: threads}},
		Workers: workers,
	})
	if err != nil {
		return err
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	// The pool cannot close while the client holds a connection.
	defer client.Stop(ctx)

	// Prepares the statements on each connection.
	warmUp := (jobs + 4) / 5
	if _, err := run(ctx, client, warmUp, batch); err != nil {
		return err
	}
	// Does what autovacuum would have done on a database in use. Otherwise the timed run could
	// keep plans that were made for an empty table.
	if _, err := pool.Exec(ctx, "VACUUM ANALYZE river_job"); err != nil {
		return err
	}
	elapsed, err := run(ctx, client, jobs, batch)
	if err != nil {
		return err
	}

	var total, once int64
	const count = `SELECT count(*), count(*) FILTER (WHERE state = 'completed' AND attempt = 1)
		FROM river_job`
	if err := pool.QueryRow(ctx, count).Scan(&total, &once); err != nil {
		return err
	}
	if want := int64(warmUp + jobs); total != want || once != want || runs.Load() != want {
		return fmt.Errorf("expected %d jobs with the warm-up, got %d stored, %d completed at the first attempt and %d runs",
			want, total, once, runs.Load())
	}
	fmt.Printf("%.6f\n", elapsed.Seconds())
	return nil
}

// open connects to an empty database and migrates it.
func open(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// A connection for each submitter, so that their commits share fsyncs, and spare ones so that
	// fetching, completing and maintenance never wait. All are opened before the timed run.
	config.MaxConns = submitters + 8
	config.MinConns = config.MaxConns
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

// submit returns once count copies of the job are committed.
func submit(ctx context.Context, client *river.Client[pgx.Tx], job nothing, count int) error {
	if count == 1 {
		_, err := client.Insert(ctx, job, nil)
		return err
	}
	params := make([]river.InsertManyParams, count)
	for i := range params {
		params[i].Args = job
	}
	// InsertManyFast uses COPY in an ordinary transaction, so it is as durable as InsertMany.
	// Unlike the other contenders, it does not return the ids of the jobs.
	_, err := client.InsertManyFast(ctx, params)
	return err
}

// run submits jobs and returns the time until the last completion was stored.
func run(ctx context.Context, client *river.Client[pgx.Tx], jobs, batch int) (time.Duration, error) {
	// River sends these once it has stored the outcome, so nothing has to poll the table.
	// It drops events that do not fit the channel.
	events, unsubscribe := client.SubscribeConfig(&river.SubscribeConfig{
		ChanSize: jobs,
		Kinds:    []river.EventKind{river.EventKindJobCompleted, river.EventKindJobFailed},
	})
	defer unsubscribe()

	job := nothing{Payload: strings.Repeat("x", 128)}
	var submitted atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for range submitters {
		group.Go(func() error {
			for {
				before := int(submitted.Add(int64(batch))) - batch
				if before >= jobs {
					return nil
				}
				if err := submit(ctx, client, job, min(batch, jobs-before)); err != nil {
					return err
				}
			}
		})
	}
	group.Go(func() error {
		for range jobs {
			select {
			case event := <-events:
				if event.Kind != river.EventKindJobCompleted {
					return fmt.Errorf("job %d failed", event.Job.ID)
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	err := group.Wait()
	return time.Since(start), err
}
