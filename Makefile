GOLANGCI_LINT := $(CURDIR)/.tools/golangci-lint-v2.15.0/golangci-lint

# Most tests wait for a lease to run out, so many can run at once.
GO_TEST := go test -race -count=1 -parallel 32

.PHONY: test servers lint bench soak

# Everything, on private servers.
test: servers
	$(GO_TEST) ./...
	cd integration_test && $(GO_TEST) ./...

servers:
	@scripts/install-servers

lint: $(GOLANGCI_LINT)
	go vet ./... && $(GOLANGCI_LINT) run ./...
	cd integration_test && go vet ./... && $(GOLANGCI_LINT) run ./...

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# RUN picks a part: make bench RUN=peers/Redis
bench: servers
	cd integration_test && go run ./bench -run '$(RUN)'

# SEED strikes the faults of an earlier run again: make soak SEED=42
soak: servers
	cd integration_test && go test ./chaos -count=1 -v -timeout 60m -run 'TestPromisesHoldUnderChaos|TestTasksSurviveChaos|TestTicksSurviveChaos' \
		-soak -faults 1000 -grants 1000000 $(if $(SEED),-seed $(SEED))
