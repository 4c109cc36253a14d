# These plugins import the Go code that buf.gen.yaml generates, so they run after it.
version: v2
plugins:
  - local: [go, run, ./internal/cli/specfile/protoc-gen-schema]
    out: proto
    strategy: all
  - local: [go, run, -C, terraform-provider-gwagent, ./internal/attributes/protoc-gen-comments]
    out: terraform-provider-gwagent/internal/attributes
    strategy: all
