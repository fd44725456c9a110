<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars that the test node of OpenSearch runs on. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>docfold</groupId>
  <artifactId>test-opensearch</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <opensearch.version>2.19.6</opensearch.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.opensearch</groupId>
      <artifactId>opensearch</artifactId>
      <version>${opensearch.version}</version>
    </dependency>
    <dependency>
      <groupId>org.opensearch.plugin</groupId>
      <artifactId>transport-netty4-client</artifactId>
      <version>${opensearch.version}</version>
    </dependency>
  <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-core</artifactId>
      <!-- That of OpenSearch's log4j-api. -->
      <version>2.25.4</version>
    </dependency>
</dependencies>
</project>
