# From the project's root: docker build -f docs/deploy/Dockerfile -t tuslock:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
COPY tests tests
COPY benches benches
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/tuslock /usr/local/bin/
USER 1000:1000
ENTRYPOINT ["tuslock"]
