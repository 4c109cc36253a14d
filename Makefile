PREFIX  ?= /usr/local
VERSION ?= $(shell scripts/version)
BINARY  := bin/gwagent
CACHE   := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gwagent

# TESTFLAGS go to `go test`, as in: make test TESTFLAGS='-v -run Hairpin'
TESTFLAGS ?=
# BENCH selects benchmarks, as in: make bench BENCH=Move
BENCH     ?= .
# STORIES selects parts of the VM test, as in: make test-vm STORIES=small-machine
STORIES   ?=
FUZZTIME  ?= 10m

# The Terraform provider is a module of its own, so that the agent's has none of its dependencies.
PROVIDER           := terraform-provider-gwagent
PROVIDER_BINARY    := bin/$(PROVIDER)
PROVIDER_PLATFORMS := linux_amd64 linux_arm64 darwin_amd64 darwin_arm64 windows_amd64

PAIR_PROGRAMS := keepalived conntrackd

# Each release has a directory of the state that it stored, named after its commit.
RELEASES := $(notdir $(wildcard integration/machine/testdata/releases/*))

# Tools are pinned here, so that go.mod lists only what the product needs.
BUF                := $(CACHE)/tools/buf@v1.75.0/buf
GOLANGCI_LINT      := $(CACHE)/tools/golangci-lint@v2.15.0/golangci-lint
NFPM               := $(CACHE)/tools/nfpm@v2.48.0/nfpm
PROTOC_GEN_GO      := $(CACHE)/tools/protoc-gen-go@v1.36.12/protoc-gen-go
PROTOC_GEN_GO_GRPC := $(CACHE)/tools/protoc-gen-go-grpc@v1.6.2/protoc-gen-go-grpc
TFPLUGINDOCS       := $(CACHE)/tools/tfplugindocs@v0.25.0/tfplugindocs

# generate-into writes the generated files below the directory $(1).
generate-into = for template in buf.gen.yaml buf.gen.derived.yaml; do \
	PATH="$(dir $(PROTOC_GEN_GO)):$(dir $(PROTOC_GEN_GO_GRPC)):$$PATH" $(BUF) generate --template $$template --output $(1) || exit; done && \
	$(MAKE) --no-print-directory provider && \
	TFPLUGINDOCS=$(TFPLUGINDOCS) scripts/document-provider $(1)/$(PROVIDER)/docs

.PHONY: build provider install package demo demo-pair test test-terraform test-releases record-release test-vm test-netboot fuzz bench bench-terraform lint generate check-generated clean

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X main.version=$(VERSION)' -o $(BINARY) ./cmd/gwagent

provider:
	CGO_ENABLED=0 go build -C $(PROVIDER) -trimpath -ldflags '-s -X main.version=$(VERSION)' -o $(abspath $(PROVIDER_BINARY)) .

# `sudo make install` installs what `make build` left, since root often has no Go on its PATH.
bin/gwagent:
	$(MAKE) build

install: bin/gwagent
	packaging/install-files bin/gwagent '$(DESTDIR)' '$(PREFIX)'

package: build $(NFPM)
	rm -rf dist
	NFPM=$(NFPM) packaging/build dist $(VERSION) amd64
	NFPM=$(NFPM) packaging/build dist $(VERSION) arm64
	packaging/build-provider dist/terraform $(VERSION) $(PROVIDER_PLATFORMS)

demo: build
	bin/gwagent demo

# The two programs are unpacked, not installed. The system's libraries come first, since its loader fits only its own libc.
demo-pair: build
	@tree=$$(scripts/fetch-test-programs $(PAIR_PROGRAMS)) && libraries=$$(cd "$$tree" && echo usr/lib/*-linux-*) && \
	PATH="$$tree/usr/sbin:$$PATH" LD_LIBRARY_PATH="/$$libraries:$$tree/$$libraries" bin/gwagent demo --pair

# Fetching first shows its progress, which `go test` would hold back.
test:
	@scripts/fetch-test-programs >/dev/null
	@scripts/fetch-test-programs python3-grpcio >/dev/null
	@scripts/fetch-test-programs $(PAIR_PROGRAMS) >/dev/null
	go test -count=1 -timeout 1h $(TESTFLAGS) ./...
	go test -C $(PROVIDER) -count=1 $(TESTFLAGS) ./...

# with-tofu runs `go test $(1)` on the tests that install the provider from a mirror, as users do.
with-tofu = tofu=$$(scripts/find-tofu) && \
	packaging/build-provider bin/mirror $(VERSION) linux_$$(go env GOARCH) && \
	go test -tags terraform ./integration/terraform $(1) $(TESTFLAGS) -args -tofu="$$tofu" -mirror=$(abspath bin/mirror)

test-terraform:
	$(call with-tofu,-count=1 -timeout 1h)

# Unlike `make test`, these two need the repository's history.
test-releases: $(BUF) $(RELEASES:%=$(CACHE)/releases/%/bin/gwagent)
	for release in $(RELEASES); do $(BUF) breaking --against $(CACHE)/releases/$$release || exit; done
	go test -count=1 -timeout 1h -tags releases -run EachRelease $(TESTFLAGS) ./integration/machine -args -releases=$(CACHE)/releases

# As in: make record-release RELEASE=3f5fa8a
record-release: $(CACHE)/releases/$(RELEASE)/bin/gwagent
	mkdir -p integration/machine/testdata/releases/$(RELEASE)
	go test -count=1 -tags releases,record -run TestRecordARelease ./integration/machine -args -releases=$(CACHE)/releases -record=$(RELEASE)

test-vm: build $(NFPM)
	NFPM=$(NFPM) vmtest/run $(VERSION) $(STORIES)

# It needs QEMU too.
test-netboot:
	go test -count=1 -tags qemu $(TESTFLAGS) ./integration/netboot

# Each target is a package, a colon and a function. As in: make fuzz FUZZ=dhcpd:FuzzDHCPv6
FUZZ ?= dhcpd:FuzzPackets dhcpd:FuzzDHCPv6 dhcpd:FuzzNeighbourDiscovery internal/dnsd:FuzzQuery \
	internal/boltfile:FuzzRead internal/cli/specfile:FuzzLoad internal/cli/dnsmasq:FuzzImport
fuzz:
	for target in $(FUZZ); do \
		go test ./$${target%:*} -run '^$$' -fuzz $${target#*:} -fuzztime $(FUZZTIME) -fuzzminimizetime 2s $(TESTFLAGS) || exit; \
	done

# Each benchmark takes its own samples, so it runs once. Only they need the peers.
bench: export GWAGENT_TEST_PEERS := kea-dhcp4-server kea-admin dnsmasq-base iptables dnsperf iperf3 ethtool
bench:
	@scripts/fetch-test-programs >/dev/null
	go test ./integration/bench -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 2h $(TESTFLAGS)

bench-terraform:
	$(call with-tofu,-run '^$$' -bench . -benchtime 1x -timeout 1h)

lint: $(GOLANGCI_LINT) $(BUF)
	$(GOLANGCI_LINT) run
	cd $(PROVIDER) && $(GOLANGCI_LINT) run
	$(BUF) lint
	tree=$$(scripts/fetch-test-programs prometheus) && "$$tree/usr/bin/promtool" test rules monitoring/alerts_test.yaml

generate: $(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC) $(TFPLUGINDOCS)
	$(call generate-into,.)

check-generated: $(BUF) $(PROTOC_GEN_GO) $(PROTOC_GEN_GO_GRPC) $(TFPLUGINDOCS)
	fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	$(call generate-into,"$$fresh") && \
	diff -ru --exclude='*.proto' proto "$$fresh/proto" && \
	for path in docs internal/attributes/comments.json; do diff -ru $(PROVIDER)/$$path "$$fresh/$(PROVIDER)/$$path" || exit; done

clean:
	rm -rf bin dist

# A release is built from its own sources, beside which the tests also find its spec files.
$(CACHE)/releases/%/bin/gwagent:
	git cat-file -e '$*^{commit}'
	mkdir -p $(CACHE)/releases/$*
	git archive $* | tar -x -C $(CACHE)/releases/$*
	$(MAKE) -C $(CACHE)/releases/$* build VERSION=0.0.0+g$*

# install-tool builds package $(1) at the version that the target's directory names.
install-tool = GOBIN=$(@D) go install $(1)@$(lastword $(subst @, ,$(@D)))

$(BUF):
	$(call install-tool,github.com/bufbuild/buf/cmd/buf)

$(GOLANGCI_LINT):
	$(call install-tool,github.com/golangci/golangci-lint/v2/cmd/golangci-lint)

$(NFPM):
	$(call install-tool,github.com/goreleaser/nfpm/v2/cmd/nfpm)

$(PROTOC_GEN_GO):
	$(call install-tool,google.golang.org/protobuf/cmd/protoc-gen-go)

$(PROTOC_GEN_GO_GRPC):
	$(call install-tool,google.golang.org/grpc/cmd/protoc-gen-go-grpc)

$(TFPLUGINDOCS):
	$(call install-tool,github.com/hashicorp/terraform-plugin-docs/cmd/tfplugindocs)
