//! Real Kafka, on one broker or on three, and the admin calls that tests make on it.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::process::{Finished, Tethered};
use super::proxy::delay_traffic;
use super::{PATIENCE, eventually, free_ports};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/broker.sh");

const JAVA_SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/java");

const JIT: &str = if cfg!(debug_assertions) { "KAFKA_JIT_LEVEL=1" } else { "KAFKA_JIT_LEVEL=4" };

pub static SHARED: LazyLock<Broker> = LazyLock::new(|| Broker::new("shared"));

/// What Kafka is usually run with: three replicas, of which two must have each record, and fetching
/// from followers. The internal topics have few partitions, so that a node starts quickly.
const REPLICATED: &str = "min.insync.replicas=2\noffsets.topic.num.partitions=6\ntransaction.state.log.num.partitions=6\n\
    replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector\n";

struct Node {
    process: Option<Tethered>,
    /// Plain text, the controller's, and TLS.
    ports: [u16; 3],
    directory: PathBuf,
}

pub struct Broker {
    nodes: Vec<Node>,
    /// That of the first node.
    pub directory: PathBuf,
}

impl Node {
    fn new(name: &str, ports: [u16; 3], overrides: &str) -> Self {
        static FETCHING: Mutex<()> = Mutex::new(());
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("kafka").join(name);
        let _ = std::fs::remove_dir_all(&directory);
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join("overrides.properties"), overrides).unwrap();
        // The jars are fetched by one node at a time, and apart from the start, which has a deadline.
        let _turn = FETCHING.lock();
        Finished::of(Command::new(SCRIPT).arg(&directory)).ok();
        Self { process: None, ports, directory }
    }
}

impl Broker {
    pub fn new(name: &str) -> Self {
        Self::started(vec![Node::new(name, free_ports(), "")])
    }

    /// A broker whose clients are told to reach it through a proxy, which adds `round_trip` to each request.
    pub fn distant(name: &str, round_trip: Duration) -> Self {
        let [proxy, controller, tls, port] = free_ports();
        delay_traffic(proxy, port, round_trip / 2);
        let listeners = format!("CONTROLLER://127.0.0.1:{controller},SASL_SSL://127.0.0.1:{tls}");
        let overrides = format!(
            "listeners=PLAINTEXT://127.0.0.1:{port},{listeners}\n\
             advertised.listeners=PLAINTEXT://127.0.0.1:{proxy},{listeners}\n"
        );
        Self::started(vec![Node::new(name, [proxy, controller, tls], &overrides)])
    }

    /// Adds a broker that joins the cluster, and tells clients of an address where nobody listens. It stays until
    /// the returned process is dropped.
    pub fn add_unreachable_node(&self, name: &str) -> Tethered {
        let [port, nowhere, tls] = free_ports();
        let overrides = format!(
            "process.roles=broker\nnode.id=9\nlisteners=PLAINTEXT://127.0.0.1:{port}\n\
             advertised.listeners=PLAINTEXT://127.0.0.1:{nowhere}\n\
             controller.quorum.bootstrap.servers=127.0.0.1:{}\n",
            self.nodes[0].ports[1]
        );
        let node = Node::new(name, [port, nowhere, tls], &overrides);
        let admin = self.admin();
        let cluster = format!("KAFKA_CLUSTER_ID={}", admin.inner().fetch_cluster_id(PATIENCE).unwrap());
        let command = ["env", JIT, &cluster, SCRIPT, node.directory.to_str().unwrap(), &port.to_string()];
        let process = Tethered::start("KILL", &command, &node.directory);
        eventually("the broker has joined", || {
            let metadata = admin.inner().fetch_metadata(None, Duration::from_secs(1)).ok()?;
            (metadata.brokers().len() > self.nodes.len()).then_some(())
        });
        process
    }

    /// A broker as a provider runs it: with ACLs for the user docfold, and a cap on `max.message.bytes`.
    pub fn managed(name: &str) -> Self {
        let overrides = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
            super.users=User:ANONYMOUS\ncreate.topic.policy.class.name=CappedTopics\n";
        let node = Node::new(name, free_ports(), overrides);
        let mut javac = Command::new("javac");
        javac.arg("-cp").arg(node.directory.join("../lib/*")).arg("-d").arg(node.directory.join("classes"));
        Finished::of(javac.arg(format!("{JAVA_SOURCES}/CappedTopics.java"))).ok();
        Self::started(vec![node])
    }

    /// A broker whose TLS port takes only tokens that are signed by a key of `jwks`, and asks again every 2 s.
    pub fn with_oidc(name: &str, jwks: &str) -> Self {
        let node = Node::new(name, free_ports(), "");
        let (directory, listener) = (&node.directory, "listener.name.sasl_ssl.oauthbearer");
        let package = "org.apache.kafka.common.security.oauthbearer";
        let overrides = format!(
            "sasl.enabled.mechanisms=OAUTHBEARER\n\
             {listener}.sasl.jaas.config={package}.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"unused\";\n\
             {listener}.sasl.server.callback.handler.class={package}.OAuthBearerValidatorCallbackHandler\n\
             {listener}.connections.max.reauth.ms=2000\n\
             sasl.oauthbearer.jwks.endpoint.url=file:{}/jwks.json\n\
             sasl.oauthbearer.expected.audience=kafka\nsasl.oauthbearer.clock.skew.seconds=0\n",
            directory.canonicalize().unwrap().display()
        );
        std::fs::write(directory.join("jwks.json"), jwks).unwrap();
        std::fs::write(directory.join("overrides.properties"), overrides).unwrap();
        Self::started(vec![node])
    }

    /// Three brokers with Kafka's default timeouts. Node `n` has the id `n + 1`, and is in the rack `rack-n`.
    pub fn cluster(name: &str, overrides: &str) -> Self {
        let all_ports = free_ports::<9>();
        let ports = all_ports.as_chunks::<3>().0;
        let voters: Vec<_> =
            (1..).zip(ports).map(|(id, ports)| format!("{id}@127.0.0.1:{}", ports[1])).collect();
        let node = |index: usize| {
            let (id, voters) = (index + 1, voters.join(","));
            let own = format!("node.id={id}\nbroker.rack=rack-{index}\ncontroller.quorum.voters={voters}\n");
            Node::new(&format!("{name}-{index}"), ports[index], &format!("{own}{REPLICATED}{overrides}"))
        };
        Self::started((0..3).map(node).collect())
    }

    fn started(nodes: Vec<Node>) -> Self {
        let mut broker = Self { directory: nodes[0].directory.clone(), nodes };
        broker.start();
        broker
    }

    /// Starts the nodes that are down, and waits until all is well.
    pub fn start(&mut self) {
        self.launch();
        let admin = self.admin();
        let what = format!("Kafka is up; see {}", self.directory.join("output").display());
        eventually(&what, || self.is_well(&admin).then_some(()));
    }

    /// Starts the nodes that are down, without waiting for them.
    pub fn launch(&mut self) {
        let cluster = if self.nodes.len() > 1 {
            "KAFKA_CLUSTER_ID=ZG9jZm9sZC1jbHVzdGVyMQ"
        } else {
            "KAFKA_CLUSTER_ID="
        };
        for node in self.nodes.iter_mut().filter(|node| node.process.is_none()) {
            let [port, controller, tls] = node.ports.map(|port| port.to_string());
            let command =
                ["env", JIT, cluster, SCRIPT, node.directory.to_str().unwrap(), &port, &controller, &tls];
            node.process = Some(Tethered::start("KILL", &command, &node.directory));
        }
    }

    /// Whether every node answers, and every partition has a leader and all its replicas in sync.
    pub fn is_well(&self, admin: &AdminClient<DefaultClientContext>) -> bool {
        let Ok(metadata) = admin.inner().fetch_metadata(None, Duration::from_secs(1)) else { return false };
        let mut partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
        metadata.brokers().len() == self.nodes.len()
            && partitions.all(|partition| {
                partition.leader() > 0 && partition.isr().len() == partition.replicas().len()
            })
            && self.nodes.iter().all(|node| TcpStream::connect(("127.0.0.1", node.ports[0])).is_ok())
    }

    pub fn kill(&mut self) {
        (0..self.nodes.len()).for_each(|index| self.kill_node(index));
    }

    pub fn kill_node(&mut self, index: usize) {
        self.nodes[index].process.take().unwrap().stop();
    }

    /// The index of the node that leads a partition.
    pub fn leader(&self, topic: &str, partition: usize) -> usize {
        let metadata = self.admin().inner().fetch_metadata(Some(topic), PATIENCE).unwrap();
        let found = metadata.topics()[0].partitions().iter().find(|found| found.id() == partition as i32);
        found.unwrap().leader() as usize - 1
    }

    /// The index of the node that coordinates a group or a transactional id, whose state is in `topic`.
    pub fn coordinator(&self, topic: &str, id: &str) -> usize {
        let java_hash = id.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        self.leader(topic, (java_hash.unsigned_abs() % self.partitions(topic) as u32) as usize)
    }

    pub fn address(&self) -> String {
        let addresses: Vec<_> =
            self.nodes.iter().map(|node| format!("127.0.0.1:{}", node.ports[0])).collect();
        addresses.join(",")
    }

    pub fn tls_address(&self) -> String {
        format!("127.0.0.1:{}", self.nodes[0].ports[2])
    }

    /// Runs `java/Administer.java`, with `arguments` split at white space.
    pub fn administer(&self, arguments: &str) {
        let mut java = Command::new("java");
        java.arg("-cp").arg(self.directory.join("../lib/*")).arg(format!("{JAVA_SOURCES}/Administer.java"));
        Finished::of(java.arg(self.address()).args(arguments.split_whitespace())).ok();
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address()).set("reconnect.backoff.max.ms", "300");
        config
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    pub fn partitions(&self, topic: &str) -> i32 {
        let client: rdkafka::producer::BaseProducer = self.config().create().unwrap();
        let metadata =
            rdkafka::producer::Producer::client(&client).fetch_metadata(Some(topic), PATIENCE).unwrap();
        metadata.topics()[0].partitions().len() as i32
    }

    pub fn replicas(&self, topic: &str) -> usize {
        let metadata = self.admin().inner().fetch_metadata(Some(topic), PATIENCE).unwrap();
        metadata.topics()[0].partitions()[0].replicas().len()
    }

    /// Removes a group's offsets, as their retention would.
    pub fn forget_group(&self, group: &str) {
        eventually("the group is empty, and deleted", || {
            block_on(self.admin().delete_groups(&[group], &AdminOptions::new())).unwrap().remove(0).ok()
        });
    }

    pub fn topics(&self) -> Vec<String> {
        let metadata = self.admin().inner().fetch_metadata(None, PATIENCE).unwrap();
        metadata.topics().iter().map(|topic| topic.name().to_owned()).collect()
    }

    fn await_partitions(&self, topic: &str, count: i32) {
        eventually("the change to the topic shows", || (self.partitions(topic) == count).then_some(()));
    }

    pub fn create(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        self.create_with_replicas(topic, partitions, self.nodes.len() as i32, settings);
    }

    pub fn create_with_replicas(
        &self,
        topic: &str,
        partitions: i32,
        replicas: i32,
        settings: &[(&str, &str)],
    ) {
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas));
        let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value));
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    pub fn grow(&self, topic: &str, partitions: i32) {
        let grown = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin().create_partitions([&grown], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, partitions);
    }

    pub fn delete(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(topic, 0);
    }

    /// Replaces all of the topic's settings.
    pub fn configure(&self, topic: &str, settings: &[(&str, &str)]) {
        let new = settings
            .iter()
            .fold(AlterConfig::new(ResourceSpecifier::Topic(topic)), |new, (key, value)| new.set(key, value));
        block_on(self.admin().alter_configs([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// Deletes everything in partition 0, as retention would.
    pub fn expire(&self, topic: &str) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::End).unwrap();
        block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }
}
