//go:build terraform

package terraform

import (
	"fmt"
	"testing"
	"time"

	. "github.com/gwagent/gwagent/internal/lab/harness"
)

// cost is that of one command.
type cost struct {
	writes, calls int
	took          time.Duration
}

// costsOf returns those of creating so many reservations and forwards, and of refreshing them.
func costsOf(gw *Gateway, resources int) (create, refresh cost) {
	gw.Start()
	between := newProxy(gw)
	w := newWorkspace(gw.T, gw.Outside, between.endpoint, `owner = "prod"`)
	count := fmt.Sprint("count = ", resources/2)
	w.declare(gateway(), entry("network", "app", `interface = "lan0"`, `subnet = "10.77.0.0/16"`),
		block("gwagent_reservation", "host", count, "gateway = gwagent_gateway.gw.id", "network = gwagent_network.app.name", `name = "h${count.index}"`,
			`mac = format("02:00:00:00:%02x:%02x", floor(count.index / 256), count.index % 256)`),
		block("gwagent_forward", "ssh", count, "gateway = gwagent_gateway.gw.id", `name = "f${count.index}"`, "public_port = 10000 + count.index",
			"reservation = gwagent_reservation.host[count.index].name"))
	measure := func(command string, args ...string) (c cost) {
		began := time.Now()
		w.run(0, command, args...)
		c.took = time.Since(began)
		c.writes, c.calls = between.takeCalls()
		return c
	}
	return measure("apply", "-auto-approve"), measure("plan", "-detailed-exitcode")
}

func TestARefreshTakesThreeCalls(t *testing.T) {
	_, refresh := costsOf(NewGateway(t), 40)
	Equal(t, "the calls", refresh.calls, 3)
}

func BenchmarkTerraform(b *testing.B) {
	const resources = 1000
	*Patience = time.Hour
	b.ReportMetric(0, "ns/op")
	create, refresh := costsOf(NewGateway(b), resources)
	verdict := map[bool]string{true: "met", false: "MISSED"}
	fmt.Printf("\ncreate %d resources: %d writes in %.0f s; at most %d: %s\n", resources, create.writes, create.took.Seconds(), resources/5, verdict[create.writes <= resources/5])
	fmt.Printf("refresh them: %d calls in %.0f s; at most 5: %s\n", refresh.calls, refresh.took.Seconds(), verdict[refresh.calls <= 5])
}
