// Package migration tests that a site which moves in from dnsmasq keeps what real dnsmasq gave it.
package migration

import (
	"testing"

	"github.com/gwagent/gwagent/internal/lab/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "dnsmasq-base", "firewalld ufw iptables") }
