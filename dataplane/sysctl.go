package dataplane

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/gwagent/gwagent/dataplane/ruleset"
)

// sysctl is a kernel setting under /proc/sys/net. For a link's own, a "*" in
// the path stands for the link's name, which may change.
type sysctl struct {
	Path string       `json:"path"`
	Link ruleset.Link `json:"link,omitempty"`
}

type setting struct {
	sysctl
	Value string `json:"value"`
}

func (s sysctl) name(m *machine) string {
	return "net/" + strings.Replace(s.Path, "*", m.link(s.Link).Name, 1)
}

func (s sysctl) read(m *machine) (string, error) {
	value, err := os.ReadFile("/proc/sys/" + s.name(m))
	return strings.TrimSpace(string(value)), err
}

// put makes the setting hold, and reports whether it had to write.
func (s setting) put(m *machine) (wrote bool, err error) {
	if value, err := s.read(m); err != nil || value == s.Value {
		return false, err
	}
	if err := os.WriteFile("/proc/sys/"+s.name(m), []byte(s.Value), 0); err != nil {
		return false, err
	}
	if value, err := s.read(m); err != nil || value != s.Value {
		return false, errors.Join(fmt.Errorf("%s reads back as %q, not %q", s.name(m), value, s.Value), err)
	}
	return true, nil
}

func (p *pass) syncSettings(wanted []setting) error {
	errs := []error{p.restoreSettings(wanted)}
	var inForce []setting
	for _, s := range wanted {
		// Read only now, because writing one setting can change those that follow.
		if !hasSysctl(p.ledger.Originals, s.sysctl) {
			if original, err := s.read(p.machine); err == nil {
				p.ledger.Originals = append(p.ledger.Originals, setting{s.sysctl, original})
				if original != s.Value {
					p.ledger.save()
				}
			}
		}
		wrote, err := s.put(p.machine)
		if wrote && (slices.Contains(p.settings, s) || p.resumed && hasSysctl(p.settings, s.sysctl)) {
			p.drift = append(p.drift, "sysctl "+s.name(p.machine))
		}
		if err == nil {
			inForce = append(inForce, s)
		}
		errs = append(errs, unlessLinkLeft(s.sysctl, err))
	}
	p.settings = inForce
	return errors.Join(errs...)
}

// restoreSettings gives their original values back to all settings but the wanted ones.
func (p *pass) restoreSettings(wanted []setting) error {
	var errs []error
	for i, original := range slices.Backward(slices.Clone(p.ledger.Originals)) {
		if hasSysctl(wanted, original.sysctl) {
			continue
		}
		_, err := original.put(p.machine)
		if err = unlessLinkLeft(original.sysctl, err); err == nil {
			p.ledger.Originals = slices.Delete(p.ledger.Originals, i, i+1)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// A link that leaves or is renamed takes its settings along, and its event brings another pass.
func unlessLinkLeft(s sysctl, err error) error {
	if s.Link != 0 && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func hasSysctl(settings []setting, s sysctl) bool {
	return slices.ContainsFunc(settings, func(other setting) bool { return other.sysctl == s })
}

func (d *Dataplane) settingsTouched() bool {
	return slices.ContainsFunc(d.settings, func(s setting) bool {
		if s.Path == acceptRA && s.Link != d.flowsJudgedBy.Uplink {
			return false // there may be hundreds of links; any pass mends theirs
		}
		value, err := s.read(d.machine)
		return err != nil || value != s.Value
	})
}
