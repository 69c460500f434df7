<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tuslock</groupId>
  <artifactId>java-peer</artifactId>
  <version>0</version>
  <description>The class path of the tus-java-server that the peer suite runs beside.</description>

  <properties>
    <tus.version>1.0.0-3.0</tus.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>me.desair.tus</groupId>
      <artifactId>tus-java-server</artifactId>
      <version>${tus.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.tomcat.embed</groupId>
      <artifactId>tomcat-embed-core</artifactId>
      <version>11.0.29</version>
    </dependency>
  </dependencies>
</project>
