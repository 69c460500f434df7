# dist/build prepares the folder `root`, with the binary, the CA certificates and /tmp.
FROM scratch
COPY root/ /
ENV PATH=/usr/local/bin
USER 1000:1000
ENTRYPOINT ["tuslock"]
