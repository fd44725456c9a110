import com.google.protobuf.CodedInputStream;
import com.google.protobuf.CodedOutputStream;
import com.google.protobuf.UnsafeByteOperations;
import com.google.protobuf.WireFormat;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.BloomFilter;
import org.rocksdb.Cache;
import org.rocksdb.Filter;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.RocksDB;
import org.rocksdb.WriteBufferManager;

/** The document merge on Kafka Streams: exactly once, with every change emitted. */
public final class Fold implements Processor<byte[], byte[], byte[], byte[]> {
  private static final String STORE = "documents";

  private ProcessorContext<byte[], byte[]> context;
  private KeyValueStore<Bytes, byte[]> store;

  private Fold() {}

  /** Runs until SIGTERM, or exits with status 1 if Streams fails. */
  public static void main(String[] args) {
    if (args.length != 8) {
      System.err.println("usage: Fold BROKERS ID INPUT OUTPUT DIR CACHE_BYTES THREADS STANDBYS");
      System.exit(2);
    }
    // Half of the budget goes to the record cache, where a hit needs no call into RocksDB.
    // RocksDB needs the other half for memtables, indexes and filters once state outgrows that.
    long budget = Long.parseLong(args[5]);
    BoundedRocks.share(budget / 2);

    Properties config = tuning();
    config.put("bootstrap.servers", args[0]);
    config.put("application.id", args[1]);
    config.put("state.dir", args[4]);
    config.put("statestore.cache.max.bytes", budget / 2);
    config.put("num.stream.threads", args[6]);
    config.put("num.standby.replicas", args[7]);

    // The Processor API lets the store cache its writes while every change is still forwarded.
    // A cached KTable would drop intermediate results.
    Topology topology = new Topology();
    topology.addSource("input", args[2]);
    topology.addProcessor("fold", Fold::new, "input");
    topology.addStateStore(
        Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore(STORE), Serdes.Bytes(), Serdes.ByteArray())
            .withCachingEnabled(),
        "fold");
    topology.addSink("output", args[3], "fold");

    KafkaStreams streams = new KafkaStreams(topology, config);
    streams.setStateListener(
        (now, before) -> {
          if (now == KafkaStreams.State.ERROR) {
            Runtime.getRuntime().halt(1);
          }
        });
    // A clean close keeps the local state valid. Leaving the group spares the next start a wait
    // for this member to time out.
    CloseOptions leave =
        CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP)
            .withTimeout(Duration.ofSeconds(60));
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leave)));
    streams.start();
  }

  private static Properties tuning() {
    Properties config = new Properties();
    // The terms of the comparison, which docfold runs under too.
    config.put("processing.guarantee", "exactly_once_v2");
    config.put("commit.interval.ms", 100);
    config.put("producer.compression.type", "lz4");
    config.put("consumer.session.timeout.ms", 10_000);
    config.put("consumer.heartbeat.interval.ms", 1_000);
    config.put("replication.factor", 1);
    // Records stay bytes, so that Text is never decoded into a String and encoded again.
    config.put("default.key.serde", Serdes.ByteArraySerde.class);
    config.put("default.value.serde", Serdes.ByteArraySerde.class);
    // The default batch of 16 KiB holds one large page. Larger ones compress better and need
    // fewer requests. They add no delay, because each commit flushes them.
    config.put("producer.batch.size", 256 << 10);
    // Fewer fetches when there is a backlog or a changelog to restore.
    config.put("consumer.max.partition.fetch.bytes", 2 << 20);
    // The kernel sizes the socket buffers. The defaults are far smaller than a fetch or a batch.
    config.put("receive.buffer.bytes", -1);
    config.put("send.buffer.bytes", -1);
    // A commit that falls due during an empty poll would otherwise wait for up to 100 ms more.
    config.put("poll.ms", 10);
    // A fetch parked on a finished changelog would otherwise hold up the others for 500 ms.
    config.put("restore.consumer.fetch.max.wait.ms", 50);
    // Nothing collects client telemetry here.
    config.put("enable.metrics.push", false);
    config.put("rocksdb.config.setter", BoundedRocks.class);
    return config;
  }

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    this.context = context;
    store = context.getStateStore(STORE);
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    Document update = Document.accept(record.value());
    if (update == null) {
      return;
    }
    byte[] url = Arrays.copyOfRange(update.bytes, update.urlAt, update.urlAt + update.urlSize);
    Bytes key = Bytes.wrap(url);
    byte[] merged;
    try {
      merged = merge(store.get(key), update);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    if (merged != null) {
      // One encoding serves as the state, the changelog entry and the output.
      store.put(key, merged);
      context.forward(new Record<>(url, merged, record.timestamp()));
    }
  }

  /** Returns the new state, or null if the update changes nothing. */
  private static byte[] merge(byte[] stored, Document update) throws IOException {
    if (stored == null) {
      return update.encode(update.pubDate, update.fetchTime);
    }
    Document state = new Document(stored);
    if (Long.compareUnsigned(update.fetchTime, state.fetchTime) > 0) {
      return update.encode(state.pubDate, state.firstFetchTime);
    }
    if (Long.compareUnsigned(update.fetchTime, state.firstFetchTime) < 0) {
      return state.encode(update.pubDate, update.fetchTime);
    }
    return null;
  }

  /** A view of an encoded Document. Unlike a generated class, it leaves the strings in place. */
  private static final class Document {
    private static final int URL = 1 << 3 | WireFormat.WIRETYPE_LENGTH_DELIMITED;
    private static final int PUB_DATE = 2 << 3 | WireFormat.WIRETYPE_VARINT;
    private static final int FETCH_TIME = 3 << 3 | WireFormat.WIRETYPE_VARINT;
    private static final int TEXT = 4 << 3 | WireFormat.WIRETYPE_LENGTH_DELIMITED;
    private static final int FIRST_FETCH_TIME = 5 << 3 | WireFormat.WIRETYPE_VARINT;

    final byte[] bytes;
    int urlAt;
    int urlSize;
    int textAt;
    int textSize;
    long pubDate;
    long fetchTime;
    long firstFetchTime;
    boolean hasFetchTime;

    Document(byte[] bytes) throws IOException {
      this.bytes = bytes;
      CodedInputStream in = CodedInputStream.newInstance(bytes);
      for (int tag = in.readTag(); tag != 0; tag = in.readTag()) {
        if (tag == URL) {
          urlSize = in.readRawVarint32();
          urlAt = in.getTotalBytesRead();
          in.skipRawBytes(urlSize);
        } else if (tag == TEXT) {
          textSize = in.readRawVarint32();
          textAt = in.getTotalBytesRead();
          in.skipRawBytes(textSize);
        } else if (tag == PUB_DATE) {
          pubDate = in.readUInt64();
        } else if (tag == FETCH_TIME) {
          fetchTime = in.readUInt64();
          hasFetchTime = true;
        } else if (tag == FIRST_FETCH_TIME) {
          firstFetchTime = in.readUInt64();
        } else {
          in.skipField(tag);
        }
      }
    }

    /** Returns null for an update that is malformed, or lacks a Url or a FetchTime. */
    static Document accept(byte[] bytes) {
      if (bytes == null) {
        return null;
      }
      try {
        Document update = new Document(bytes);
        return update.isValid() ? update : null;
      } catch (IOException e) {
        return null;
      }
    }

    private boolean isValid() {
      return hasFetchTime && urlSize > 0 && isUtf8(urlAt, urlSize) && isUtf8(textAt, textSize);
    }

    private boolean isUtf8(int at, int size) {
      return UnsafeByteOperations.unsafeWrap(bytes, at, size).isValidUtf8();
    }

    /** Encodes this version with the PubDate and FetchTime of the earliest one. */
    byte[] encode(long firstPubDate, long firstTime) throws IOException {
      int size =
          stringSize(urlSize)
              + (firstPubDate == 0 ? 0 : CodedOutputStream.computeUInt64Size(2, firstPubDate))
              + CodedOutputStream.computeUInt64Size(3, fetchTime)
              + stringSize(textSize)
              + CodedOutputStream.computeUInt64Size(5, firstTime);
      byte[] encoded = new byte[size];
      CodedOutputStream out = CodedOutputStream.newInstance(encoded);
      out.writeByteArray(1, bytes, urlAt, urlSize);
      if (firstPubDate != 0) {
        out.writeUInt64(2, firstPubDate);
      }
      out.writeUInt64(3, fetchTime);
      if (textSize != 0) {
        out.writeByteArray(4, bytes, textAt, textSize);
      }
      out.writeUInt64(5, firstTime);
      out.checkNoSpaceLeft();
      return encoded;
    }

    private static int stringSize(int size) {
      return size == 0 ? 0 : 1 + CodedOutputStream.computeUInt32SizeNoTag(size) + size;
    }
  }

  /** Holds the stores of all partitions to one memory budget. */
  public static final class BoundedRocks implements RocksDBConfigSetter {
    private static Cache cache;
    private static WriteBufferManager memtables;

    private Filter filter;

    /** Streams makes one for each store. */
    public BoundedRocks() {}

    static void share(long bytes) {
      RocksDB.loadLibrary();
      // One shard: few threads contend, and a large file's filter would overflow a small shard.
      // Indexes and filters have priority in half of it, so that data blocks do not evict them.
      cache = new LRUCache(bytes, 0, false, 0.5);
      // Memtables are charged to the cache, and may take half of it.
      memtables = new WriteBufferManager(bytes / 2, cache);
    }

    @Override
    public void setConfig(String name, Options options, Map<String, Object> config) {
      BlockBasedTableConfig table = (BlockBasedTableConfig) options.tableFormatConfig();
      table.setBlockCache(cache);
      // Indexes and filters count against the budget. Every read consults those of level 0.
      table.setCacheIndexAndFilterBlocks(true);
      table.setCacheIndexAndFilterBlocksWithHighPriority(true);
      table.setPinL0FilterAndIndexBlocksInCache(true);
      // All reads are point lookups. Ten bits a key skip 99% of the files that lack the key.
      filter = new BloomFilter(10);
      table.setFilterPolicy(filter);
      options.setTableFormatConfig(table);
      options.setWriteBufferManager(memtables);
      // Streams' defaults of universal compaction and no compression stay: they cost least CPU.
    }

    @Override
    public void close(String name, Options options) {
      // The cache and the memtable budget are shared, and outlive any one store.
      filter.close();
    }
  }
}
