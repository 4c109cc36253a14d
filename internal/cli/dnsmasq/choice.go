package dnsmasq

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
)

// This file works out which lines of the configuration dnsmasq applies to a client.

// dhcpConfig is the settings that depend on tags.
type dhcpConfig struct {
	options, boots, ignored rules
	parsed                  map[*rule]option // of a dhcp-boot, its server's name
	derived                 []*rule          // tag-if
	tests                   []requestTest
}

// requestTest gives a tag to the clients whose request has an option with some bytes in it.
type requestTest struct {
	gives []tag
	code  uint8
	part  []byte
}

// client is all that dnsmasq chooses by.
type client struct {
	network *network
	tags    []tag // from the host's line
	request map[uint8][]byte
}

func (im *importer) readDHCP() *dhcpConfig {
	d := &dhcpConfig{parsed: map[*rule]option{}}
	for _, s := range im.take("dhcp-option", "dhcp-option-force") {
		r := parseRule(s)
		o, err := parseOption(r)
		if err != nil {
			im.report(s.at, skipped, "%v", err)
			continue
		}
		d.options.add(r)
		d.parsed[r] = o
	}
	for _, s := range im.take("dhcp-boot") {
		r := parseRule(s)
		d.boots.add(r)
		if server := nth(textsOf(r.value), 1); server != "" {
			d.parsed[r] = option{optionID: optionID{code: optionTFTPName}, bytes: []byte(server)}
		}
	}
	for _, s := range im.take("dhcp-ignore") {
		r := parseRule(s)
		if r.value != "" { // a tag in the old spelling
			r.condition = append(r.condition, tag(parseField(r.value).text))
		}
		d.ignored.add(r)
	}
	for _, s := range im.take("tag-if") {
		d.derived = append(d.derived, parseRule(s))
	}
	for _, s := range im.take("dhcp-match", "dhcp-vendorclass", "dhcp-userclass") {
		test, err := parseRequestTest(s)
		if err != nil {
			im.report(s.at, skipped, "%v", err)
			continue
		}
		d.tests = append(d.tests, test)
	}
	return d
}

func parseRequestTest(s setting) (requestTest, error) {
	first, rest, _ := cutField(s.value)
	test := requestTest{gives: []tag{tag(strings.TrimPrefix(first.text, "set:"))}, part: []byte(parseField(rest).text)}
	switch s.name {
	case "dhcp-vendorclass":
		test.code = optionVendorClass
	case "dhcp-userclass":
		test.code = optionUserClass
	default:
		o, err := parseOption(&rule{setting: setting{value: rest}})
		if err != nil {
			return test, err
		}
		test.code = o.code
		test.part = o.bytes
	}
	return test, nil
}

// tagsOf returns a client's tags before its range is chosen, and after.
func (d *dhcpConfig) tagsOf(c client) (own, all tagSet) {
	own = tagSet{}
	own.give(tag(c.network.link))
	own.give(c.tags...)
	for _, test := range d.tests {
		if value, isSent := c.request[test.code]; isSent && bytes.Contains(value, test.part) {
			own.give(test.gives...)
		}
	}
	all = maps.Clone(own)
	if c.network.pool != nil {
		all.give(c.network.pool.label)
	}
	for _, r := range d.derived {
		for _, set := range []tagSet{own, all} {
			if set.meets(r.condition) {
				set.give(r.gives...)
			}
		}
	}
	return own, all
}

func (set tagSet) give(tags ...tag) {
	for _, t := range tags {
		if t != "" {
			set[t] = true
		}
	}
}

// ignores reports whether a dhcp-ignore refuses the client, and marks the lines that match as used.
func (d *dhcpConfig) ignores(c client) bool {
	own, _ := d.tagsOf(c)
	matching := d.ignored.matching(own)
	for _, r := range matching {
		r.used = true
	}
	return slices.ContainsFunc(matching, func(r *rule) bool { return r.condition != nil })
}

// optionsFor returns the line that wins for each option, by family and code. A line that names the client's own
// tags beats one that needs its range's, which beats one with no tags. Among equals, the last wins.
func (d *dhcpConfig) optionsFor(c client) (winners []*rule) {
	own, all := d.tagsOf(c)
	strength := func(r *rule) int {
		switch {
		case r.condition == nil:
			return 0
		case !own.meets(r.condition):
			return 1
		default:
			return 2
		}
	}
	best := map[optionID]*rule{}
	for _, r := range d.options.matching(all) {
		id := d.parsed[r].optionID
		if best[id] == nil || strength(r) >= strength(best[id]) {
			best[id] = r
		}
		r.used = r.used || c.request == nil
	}
	boot := d.bootFor(c)
	if serverName, has := d.parsed[boot]; has {
		best[serverName.optionID] = boot
	}
	return slices.SortedFunc(maps.Values(best), func(a, b *rule) int { return d.parsed[a].compare(d.parsed[b].optionID) })
}

// bootFor returns the last dhcp-boot with tags that hold, else the last without any, else nil.
func (d *dhcpConfig) bootFor(c client) *rule {
	_, all := d.tagsOf(c)
	var tagged, plain *rule
	for _, r := range d.boots.matching(all) {
		if r.condition == nil {
			plain = r
		} else {
			tagged = r
		}
	}
	return cmp.Or(tagged, plain)
}

// routers returns every address that some host is given as its router.
func (d *dhcpConfig) routers() (addresses []string) {
	for _, r := range d.options.all {
		if o := d.parsed[r]; o.optionID == (optionID{code: optionRouter}) {
			addresses = append(addresses, o.texts...)
		}
	}
	return addresses
}

func (d *dhcpConfig) reportUnused(im *importer) {
	for nearest, unused := range map[string]rules{
		"a network's dhcp.options, or a reservation's options": d.options,
		"the files of dhcp.boot, or a reservation's boot":      d.boots,
		"dhcp.ignore, or dhcp.dynamic":                         d.ignored,
	} {
		for _, r := range unused.all {
			if !r.used {
				im.report(r.at, skipped, "%s: it picks no network, reservation or firmware of the spec; use %s", r.name, nearest)
			}
		}
	}
}
