# Build from the repository's root:
#
#   docker build -f config/Dockerfile -t docfold:0.1.0 .

# Beside Rust, this image has all that the build needs: a C and a C++ compiler, make, perl and bash.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin docfold

FROM debian:bookworm-slim
# tzdata is for --time-zone, the certificates are for TLS, and curl is for the health check.
# The versions are not pinned, because Debian removes a version when it publishes a fix.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 docfold \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/docfold docfold \
    && install -d -o 10001 -g 10001 /var/lib/docfold
COPY --from=build /src/target/release/docfold /usr/local/bin/docfold

# Kubernetes can tell that a user is not root only from a number.
USER 10001:10001
# The default data directory is docfold-data in the working directory, and so lies on the volume.
WORKDIR /var/lib/docfold
VOLUME /var/lib/docfold
ENV DOCFOLD_LISTEN=0.0.0.0:7070
EXPOSE 7070

HEALTHCHECK --interval=10s --timeout=5s --start-period=1m \
    CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:7070/healthz"]
# docfold reaps orphaned processes when it is PID 1, so the image needs no init.
ENTRYPOINT ["docfold"]
CMD ["serve"]
