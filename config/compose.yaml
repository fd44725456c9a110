# docfold, Kafka, PostgreSQL and OpenSearch on one machine. Nothing is replicated, and Kafka and OpenSearch
# have no sign-in.
# docs/deployment.md shows how to start and use it.
name: docfold

services:
  docfold:
    build:
      context: ..
      dockerfile: config/Dockerfile
    command: [serve]
    environment:
      DOCFOLD_TOKEN: ${DOCFOLD_TOKEN:?set it to a long random secret}
      DOCFOLD_JOBS_DATABASE: postgres://docfold:${POSTGRES_PASSWORD:?set it to random letters and digits}@postgres/docfold
      DOCFOLD_BROKERS: kafka:19092
      DOCFOLD_INPUT_TOPIC: updates
      DOCFOLD_OUTPUT_TOPIC: documents
      DOCFOLD_KAFKA_FORMAT: json
      DOCFOLD_INDEX_URL: http://opensearch:9200/pages
      DOCFOLD_ADVERTISED_URL: http://docfold:7070
    ports:
      - 127.0.0.1:7070:7070
    volumes:
      - docfold:/var/lib/docfold
    depends_on:
      input-topic:
        condition: service_completed_successfully
      postgres:
        condition: service_healthy
    restart: unless-stopped
    # This must be above shutdown-timeout.
    stop_grace_period: 30s

  kafka:
    # Read the warning at the top of docs/kafka.md before you choose a newer broker.
    image: &kafka-image apache/kafka:4.2.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # Containers connect to INTERNAL, and programs on the host to HOST.
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      # By default, groups and transactions need three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 1m
    restart: unless-stopped

  # docfold creates every topic but its input.
  input-topic:
    image: *kafka-image
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic updates --partitions 4
    depends_on:
      kafka:
        condition: service_healthy

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: docfold
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to random letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # The check uses TCP, because the image first runs a temporary server that has only a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, docfold]
      interval: 5s
      start_period: 1m
    restart: unless-stopped

  # docfold need not wait for it, since pages wait while it is away.
  opensearch:
    image: opensearchproject/opensearch:2.19.6
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true"
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      OPENSEARCH_JAVA_OPTS: -Xms1g -Xmx1g
    ports:
      - 127.0.0.1:9200:9200
    volumes:
      - opensearch:/usr/share/opensearch/data
    restart: unless-stopped

volumes:
  docfold:
  opensearch:
  kafka:
  postgres:
