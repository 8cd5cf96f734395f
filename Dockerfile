# Both bases must have the same glibc. Both exist for amd64 and arm64, and nothing below names either.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --profile image --path . --root /out

FROM ${RUNTIME_IMAGE}
COPY --from=build /out/bin/titledeed /usr/local/bin/titledeed
# Numeric, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENV TITLEDEED_LISTEN=0.0.0.0:8443 TITLEDEED_ADMIN_LISTEN=0.0.0.0:8080
EXPOSE 8443 8080
ENTRYPOINT ["/usr/local/bin/titledeed"]
CMD ["serve"]
