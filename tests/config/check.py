"""Runs docfold as the files in config/ would, and holds the alerts and the dashboard to its metrics.

    check.py DOCFOLD SCRATCH

Only addresses and paths are replaced. tests/config.sh calls this from the repository's root.
"""

import contextlib
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from confluent_kafka.admin import AdminClient, NewTopic

DOCFOLD, SCRATCH = sys.argv[1], Path(sys.argv[2])
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("DOCFOLD_")}
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
TOKENS = {"tokens": "full", "read-tokens": "read", "metrics-tokens": "metrics"}
UPDATE = b'{"Url": "https://example.com/", "FetchTime": 1, "Text": "tides"}'


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [str(server.getsockname()[1]) for server in servers]


PORT, POSTGRES_PORT, SEARCH_PORT, *KAFKA_PORTS = free_ports(6)
SEARCH = f"127.0.0.1:{SEARCH_PORT}"
ADDRESS, BROKERS = f"127.0.0.1:{PORT}", f"127.0.0.1:{KAFKA_PORTS[0]}"


def config(name):
    return Path("config", name).read_text().replace("\\\n", " ")


def instruction(name):
    """Returns the JSON array of one of the Dockerfile's instructions."""
    return json.loads(re.search(rf"^{name} .*?(\[.*\])$", config("Dockerfile"), re.MULTILINE)[1])


@contextlib.contextmanager
def running(command, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def call(path, token="", body=None):
    request = urllib.request.Request(f"http://{ADDRESS}{path}", body, {"Authorization": f"Bearer {token}"})
    try:
        with HTTP.open(request, timeout=5) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""
    except OSError:
        return None, ""


def wait_for(path, token="", process=None):
    deadline = time.monotonic() + 60
    while call(path, token)[0] != 200:
        assert process is None or process.poll() is None, "docfold has exited"
        assert time.monotonic() < deadline, f"{path} never answered 200"
        time.sleep(0.1)


def setUpModule():
    quiet = {"stderr": subprocess.DEVNULL}
    unittest.enterModuleContext(running(["tests/postgres/server.sh", SCRATCH / "postgres", POSTGRES_PORT], **quiet))
    broker = unittest.enterModuleContext(running(["tests/kafka/broker.sh", SCRATCH / "kafka", *KAFKA_PORTS]))
    unittest.enterModuleContext(running(["tests/opensearch/node.sh", SCRATCH / "opensearch", SEARCH_PORT], **quiet))
    # A broker takes seconds to stop by itself.
    unittest.addModuleCleanup(broker.kill)
    admin = AdminClient({"bootstrap.servers": BROKERS, "reconnect.backoff.max.ms": 200, "log_level": 0})
    admin.create_topics([NewTopic("updates", 1)], request_timeout=90)["updates"].result()


class Deployments(unittest.TestCase):
    def setUp(self):
        self.directory = SCRATCH / self._testMethodName
        self.directory.mkdir()
        for name, token in TOKENS.items():
            (self.directory / name).write_text(f"{token}\n")
        (self.directory / "docfold.toml").touch()

    def serve(self, arguments, variables):
        usage = subprocess.check_output([DOCFOLD, "serve", "--help"], text=True, env=ENVIRONMENT)
        for name in variables:
            self.assertRegex(usage, rf"\[env: {name}[=\]]")
        environment = ENVIRONMENT | variables | {"DOCFOLD_LISTEN": ADDRESS, "DOCFOLD_LOG": "error"}
        daemon = self.enterContext(running([DOCFOLD, *arguments], env=environment, cwd=self.directory))
        wait_for("/readyz", process=daemon)

    def search(self, index, word):
        """The Urls that the index finds, once `docfold wait` has ended."""
        wait = [DOCFOLD, "wait", "--timeout", "2m", "--server", f"http://{ADDRESS}", "--token", "full"]
        subprocess.check_call(wait, env=ENVIRONMENT)
        HTTP.open(f"http://{SEARCH}/{index}/_refresh").close()
        with HTTP.open(f"http://{SEARCH}/{index}/_search?q={word}") as found:
            return [hit["_source"]["Url"] for hit in json.load(found)["hits"]["hits"]]

    def assert_each_token_has_its_own_rights(self):
        for token, expected in [
            ("full", [200, 200, 200]),
            ("read", [200, 200, 403]),
            ("metrics", [200, 403, 403]),
            ("unknown", [401, 401, 401]),
        ]:
            answers = [call("/metrics", token), call("/v1/stats", token), call("/v1/documents", token, UPDATE)]
            self.assertEqual([status for status, _ in answers], expected, token)

    def test_the_image_passes_its_health_check_and_keeps_data_in_its_working_directory(self):
        self.assertEqual(instruction("ENTRYPOINT"), ["docfold"])
        variables = dict(re.findall(r"^ENV (\w+)=(.*)", config("Dockerfile"), re.MULTILINE))
        self.serve(instruction("CMD"), variables | {"DOCFOLD_TOKEN": "full"})
        check = [word.replace("127.0.0.1:7070", ADDRESS) for word in instruction("HEALTHCHECK")]
        subprocess.check_output(check)
        self.assertTrue((self.directory / "docfold-data").is_dir())

    def test_the_unit_takes_its_secrets_from_credentials(self):
        unit = config("docfold.service")
        command = re.search(r"^ExecStart=(.*)", unit, re.MULTILINE)[1]
        loaded = re.findall(r"^LoadCredential=(.*?):", unit, re.MULTILINE)
        self.assertCountEqual(re.findall(r"%d/(\S+)", command), loaded)
        command = command.replace("%d", str(self.directory)).replace("/var/lib/docfold", "data")
        self.serve(shlex.split(command)[1:], {})
        self.assert_each_token_has_its_own_rights()

    def test_a_pod_passes_its_probes_and_takes_its_tokens_from_the_secret(self):
        resources = yaml.safe_load_all(config("kubernetes.yaml").replace("/etc/docfold", str(self.directory)))
        [stateful_set] = [resource for resource in resources if resource["kind"] == "StatefulSet"]
        [container] = stateful_set["spec"]["template"]["spec"]["containers"]
        variables = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
        url = variables["DOCFOLD_ADVERTISED_URL"].replace("$(POD_NAME)", "pod").replace("$(POD_NAMESPACE)", "space")
        self.assertEqual(url, f"http://pod.{stateful_set['spec']['serviceName']}.space.svc:7070")
        self.serve(container["args"], variables | {"DOCFOLD_ADVERTISED_URL": f"http://{ADDRESS}"})
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
            self.assertEqual(call(container[probe]["httpGet"]["path"])[0], 200, probe)
        self.assert_each_token_has_its_own_rights()

    def test_the_readmes_command_for_many_machines_indexes_the_tutorials_crawl(self):
        commands = re.search(r"```sh\n(kafka-topics\.sh.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
        for written, local in [
            ("\\\n", ""),
            ("kafka:9092", BROKERS),
            ("0.0.0.0:7070", ADDRESS),
            ("search:9200/pages", f"{SEARCH}/crawl"),
            ("docfold@db/jobs", f"docfold:test-secret@127.0.0.1:{POSTGRES_PORT}/template1"),
        ]:
            commands = commands.replace(written, local)
        create, _, serve = map(shlex.split, commands.splitlines())
        topic, partitions = (create[create.index(flag) + 1] for flag in ["--topic", "--partitions"])
        admin = AdminClient({"bootstrap.servers": BROKERS})
        admin.create_topics([NewTopic(topic, int(partitions))])[topic].result()
        self.serve(serve[1:], {"DOCFOLD_TOKEN": "full"})
        subprocess.check_call([sys.executable, "examples/crawler.py", BROKERS, topic, "tuesday"])
        self.assertIn("https://example.com/break", self.search("crawl", "loop"))

    def test_compose_indexes_an_update_and_has_every_metric_that_is_queried(self):
        secrets = {"DOCFOLD_TOKEN": "full", "POSTGRES_PASSWORD": "test-secret"}
        compose = ["docker-compose", "-f", "config/compose.yaml", "config"]
        service = yaml.safe_load(subprocess.check_output(compose, env=ENVIRONMENT | secrets))["services"]["docfold"]
        database = service["environment"]["DOCFOLD_JOBS_DATABASE"]
        local = {
            "DOCFOLD_JOBS_DATABASE": database.replace("@postgres/docfold", f"@127.0.0.1:{POSTGRES_PORT}/postgres"),
            "DOCFOLD_BROKERS": BROKERS,
            "DOCFOLD_ADVERTISED_URL": f"http://{ADDRESS}",
            "DOCFOLD_INDEX_URL": service["environment"]["DOCFOLD_INDEX_URL"].replace("opensearch:9200", SEARCH),
            # One metric exists only with a result topic.
            "DOCFOLD_RESULT_TOPIC": "results",
        }
        self.serve(service["command"], service["environment"] | local)
        self.assertEqual(call("/v1/documents", "full", UPDATE)[0], 202)
        self.assertEqual(self.search("pages", "tides"), ["https://example.com/"])

        scrape = call("/metrics", "full")[1]
        # A metric with no series yet, such as the lag of a standby, has only its TYPE line.
        metrics = set(re.findall(r"^(?:# TYPE )?(docfold_\w+)", scrape, re.MULTILINE))
        for name in ["alerts.yaml", "grafana.json"]:
            self.assertEqual(set(re.findall(r"docfold_\w+", config(name))) - metrics, set(), name)
            for matcher in re.findall(r'(?:status|outcome)="\w+"', config(name).replace("\\", "")):
                self.assertIn(matcher, scrape)

    def test_every_query_of_the_dashboard_parses(self):
        panels = json.loads(config("grafana.json").replace("$__rate_interval", "1m"))["panels"]
        queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
        self.assertTrue(queries)
        rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
        file = self.directory / "rules.yaml"
        file.write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
        subprocess.check_output(["promtool", "check", "rules", file])

    def test_every_alert_has_a_unit_test(self):
        tested = re.findall(r"alertname: (\w+)", Path("tests/config/alerts.yaml").read_text())
        self.assertEqual(set(re.findall(r"- alert: (\w+)", config("alerts.yaml"))), set(tested))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
