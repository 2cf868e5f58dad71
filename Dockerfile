# scripts/image.sh makes an equivalent image without Docker.
FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --bin klamm && strip target/release/klamm

FROM gcr.io/distroless/cc-debian12
COPY --from=build /src/target/release/klamm /bin/klamm
USER 65532:65532
ENTRYPOINT ["/bin/klamm"]
