<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of OpenFeature's Java provider for OFREP. Nothing is built from it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>armstream</groupId>
  <artifactId>ofrep-test</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>dev.openfeature.contrib.providers</groupId>
      <artifactId>ofrep</artifactId>
      <version>0.0.2</version>
    </dependency>
    <dependency>
      <groupId>dev.openfeature</groupId>
      <artifactId>sdk</artifactId>
      <version>1.16.0</version>
    </dependency>
  </dependencies>
</project>
