package dnsmasq

import (
	"cmp"
	"slices"
	"strings"
)

// setting is a line of the configuration that is not about one host.
type setting struct {
	at          place
	name, value string
}

// settings are those that no step has taken yet.
type settings []setting

// take removes the settings of these names, and returns them in the files' order.
func (im *importer) take(names ...string) (taken settings) {
	var left settings
	for _, s := range im.lines.settings {
		if slices.Contains(names, s.name) {
			taken = append(taken, s)
		} else {
			left = append(left, s)
		}
	}
	im.lines.settings = left
	return taken
}

// last is the setting that holds, or zero.
func (all settings) last() setting {
	if len(all) == 0 {
		return setting{}
	}
	return all[len(all)-1]
}

// texts returns the fields of all the settings.
func (all settings) texts() (texts []string) {
	for _, s := range all {
		texts = append(texts, textsOf(s.value)...)
	}
	return texts
}

// needless are the settings that are about dnsmasq as a program, or ask for what the agent always does.
var needless = strings.Fields(`
	user group pid-file keep-in-foreground no-daemon log-facility log-async quiet-dhcp quiet-dhcp6 quiet-ra enable-dbus enable-ubus
	bind-interfaces bind-dynamic local-service no-poll clear-on-reload strict-order dns-forward-max edns-packet-max
	dhcp-authoritative dhcp-leasefile leasefile-ro dhcp-lease-max dhcp-no-override dhcp-fqdn dhcp-ignore-clid enable-ra`)

// nearest says what comes closest to a setting that cannot be carried over.
var nearest = byEachName(map[string]string{
	"enable-tftp tftp-root tftp-secure tftp-no-fail tftp-lowercase tftp-unique-root tftp-max tftp-mtu tftp-port-range": "the agent serves no files; run a TFTP server, " +
		"and name it in dhcp.boot.server if it is not on the gateway",
	"pxe-service pxe-prompt dhcp-pxe-vendor":                    "there is no boot menu; name one file for each firmware in dhcp.boot",
	"dhcp-mac dhcp-circuitid dhcp-remoteid dhcp-subscrid":       "give each such host a reservation with its own options and boot",
	"dhcp-name-match dhcp-ignore-names dhcp-generate-names":     "a host has the name that it gives itself, unless a reservation or one of dns_records has that",
	"dhcp-relay dhcp-proxy shared-network bridge-interface":     "a network is one subnet on one link; see its routed_subnets and dhcp.relays",
	"dhcp-script dhcp-luascript script-arp script-on-renewal":   "no script is run; follow the leases with gwagent leases, or through the API",
	"dnssec dnssec-check-unsigned trust-anchor proxy-dnssec":    "the agent passes signatures on and checks none; put a resolver that does in dns.upstreams",
	"domain-needed bogus-priv filterwin2k filter-a filter-aaaa": "such queries are forwarded; send them to a resolver of your own with dns.zones or dns.upstreams",
	"stop-dns-rebind rebind-domain-ok rebind-localhost-ok bogus-nxdomain ignore-address alias": "answers are passed on as they come; " +
		"put a resolver that filters them in dns.upstreams",
	"no-negcache neg-ttl min-cache-ttl max-cache-ttl max-ttl use-stale-cache": "answers are kept for their own TTL; see dns.cache_size",
	"all-servers servers-file": "list the resolvers in dns.upstreams and dns.zones, which are tried in order",
	"ipset nftset":             "a rule in firewall_rules can name addresses, reservations and networks, but no domain",
	"localise-queries":         "give each network its own answer with the networks of dns_records",
	"synth-domain dynamic-host localmx selfmx naptr-record caa-record dns-rr": "dns_records has single names of the types A, AAAA, CNAME, TXT, SRV, MX and PTR",
	"auth-zone auth-server auth-soa auth-sec-servers auth-peer auth-ttl":      "the agent answers no queries from the uplink; for other links, see dns.clients",
	"log-queries log-dhcp": "the agent logs no queries, and of DHCP only the lease events; see its metrics",
	"ra-param":             "advertisements follow the network's ipv6 and dhcp",
})

func byEachName(grouped map[string]string) map[string]string {
	single := map[string]string{}
	for names, advice := range grouped {
		for name := range strings.FieldsSeq(names) {
			single[name] = advice
		}
	}
	return single
}

func (im *importer) reportUntaken() {
	im.take(needless...)
	for _, s := range im.lines.settings {
		im.report(s.at, skipped, "%.40s: %s", s.name, cmp.Or(nearest[s.name], "the spec has nothing like it"))
	}
}
