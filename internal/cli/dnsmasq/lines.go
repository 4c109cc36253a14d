package dnsmasq

import (
	"net/netip"
	"regexp"
	"strings"

	"github.com/gwagent/gwagent/internal/spec"
)

var (
	leaseLine  = regexp.MustCompile(`^\d+\s+[^\s,]+\s`)
	optionLine = regexp.MustCompile(`^(?:--)?([a-z][a-z0-9-]*)\s*(?:=(.*))?$`)
)

// lines is what the files say, by the kind of file that each line belongs in.
type lines struct {
	configured []*entry // dhcp-host options
	ethers     []*entry
	listed     []*entry // in a dhcp-hostsfile
	names      names    // in /etc/hosts and its like
	leases     []lease
	settings   settings // all other options, for a whole spec
}

// readLine tells the kinds apart by their form, so that files may also come joined.
func (im *importer) readLine(at place, text, setting string) error {
	words := strings.Fields(text)
	option := optionLine.FindStringSubmatch(text) // the whole, the name and the value
	isColumns := len(words) > 1 && !strings.Contains(text, ",")
	switch {
	case text == "":
	case setting != "":
		return im.readOption(at, setting, text)
	case leaseLine.MatchString(text):
		im.readLease(at, words)
	case words[0] == "duid":
		im.report(at, skipped, "the server's own DUID is not a host")
	case option != nil:
		return im.readOption(at, option[1], option[2])
	case isColumns && isAddress(words[0]):
		im.lines.names.add(at, words[0], words[1:])
	case isColumns && strings.Contains(words[0], ":"):
		im.lines.ethers = im.appendEther(im.lines.ethers, at, words)
	default:
		im.lines.listed = im.appendEntry(im.lines.listed, at, text)
	}
	return nil
}

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func (im *importer) readOption(at place, name, value string) error {
	named := include{at: at, path: parseField(value).text}
	switch name {
	case "dhcp-host":
		im.lines.configured = im.appendEntry(im.lines.configured, at, value)
	case "conf-file":
		return im.follow(named)
	case "conf-dir":
		fields := textsOf(value)
		return im.follow(include{at: at, path: fields[0], suffixes: fields[1:]})
	case "dhcp-hostsfile", "dhcp-hostsdir":
		im.files.hostsFiles = append(im.files.hostsFiles, named)
	case "addn-hosts", "hostsdir":
		im.files.nameFiles = append(im.files.nameFiles, named)
	case "read-ethers":
		im.files.ethers = []include{{at: at, path: "/etc/ethers"}}
	case "no-hosts":
		im.files.noEtcHosts = true
	case "conf-script":
		im.report(at, skipped, "the script is not run; import what it prints too")
	case "dhcp-range":
		im.files.dhcpRange = at
		im.keepSetting(setting{at, name, value})
	case "dhcp-optsfile", "dhcp-optsdir":
		if im.Full {
			named.setting = "dhcp-option"
			im.files.optionFiles = append(im.files.optionFiles, named)
			break
		}
		fallthrough
	default:
		im.keepSetting(setting{at, name, value})
	}
	return nil
}

func (im *importer) keepSetting(s setting) {
	if im.Full {
		im.lines.settings = append(im.lines.settings, s)
	} else {
		im.report(s.at, skipped, "%s is not a host with a MAC", spec.Quote(s.name))
	}
}
