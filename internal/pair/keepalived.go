package pair

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

//go:embed keepalived.conf
var keepalivedConf string

func (m *Member) runKeepalived(ctx context.Context) { m.supervise(ctx, keepalived, m.holdElections) }

func (m *Member) holdElections(ctx context.Context, paths []path) error {
	m.update(func(s *situation) { s.winsTies = paths[0].Own.Compare(paths[0].Peer) > 0 })
	m.removeFiles("elections", "keepalived.pid", "vrrp.pid")
	s, _ := m.look()
	err := errors.Join(m.configure("keepalived.conf", keepalivedConf, paths), m.writeBallot(s.ballot()), unix.Mkfifo(m.file("elections"), 0o600))
	if err != nil {
		return err
	}
	results, err := os.OpenFile(m.file("elections"), os.O_RDWR, 0) // for writing too, so that it never ends
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	helpers.Go(func() { m.readResults(results) })
	helpers.Go(func() { m.keepBallot(ctx, s.ballot()) })
	err = m.serve(ctx, "keepalived", m.keepalivedFlags(ctx)...)
	stop()
	_ = results.Close()
	helpers.Wait()
	m.update(func(s *situation) { s.elect("") })
	return err
}

func (m *Member) keepalivedFlags(ctx context.Context) []string {
	flags := []string{
		"--dont-fork", "--dont-respawn", "--vrrp", "--log-console", "--no-syslog",
		"--use-file", here + "/keepalived.conf", "--pid", here + "/keepalived.pid", "--vrrp_pid", here + "/vrrp.pid",
	}
	// Version 2.3 insists on locking /run/bfd.pid unless BFD is turned off. A build without BFD refuses that flag.
	var help strings.Builder
	_ = m.executeInto(ctx, &help, "keepalived", "--help") // if it cannot run, the start says why
	if strings.Contains(help.String(), "--no_bfd") {
		flags = append(flags, "--no_bfd")
	}
	return flags
}

// readResults takes lines such as: INSTANCE "path0" MASTER 100.
func (m *Member) readResults(results *os.File) {
	for lines := bufio.NewScanner(results); lines.Scan(); {
		words := strings.Fields(lines.Text())
		switch {
		case len(words) < 3 || words[0] != "INSTANCE":
		case words[2] == "MASTER_RX_LOWER_PRI": // a split has healed, and this side has won
			m.update(func(s *situation) {
				s.announcements++
				s.splitBrainsWon++
			})
		case words[1] != `"path0"`: // the others are in step with it
		case words[2] == "STOP":
			m.update(func(s *situation) { s.elect("") })
		case election(words[2]) == master, election(words[2]) == backup, election(words[2]) == fault:
			m.update(func(s *situation) { s.elect(election(words[2])) })
		}
	}
}

func (s *situation) elect(result election) {
	if result != s.election {
		s.wasOutvoted = s.election == master && result == backup
		s.election = result
		s.electionSince = s.time
	}
}

// ballot is what keepalived is told.
type ballot struct {
	competes bool
	rank     uint32
}

func (s situation) ballot() ballot { return ballot{s.competes(), s.rank()} }

func (m *Member) writeBallot(b ballot) error {
	abstains := "1\n"
	if b.competes {
		abstains = "0\n"
	}
	return errors.Join(m.writeFile("rank", fmt.Sprintln(b.rank)), m.writeFile("abstains", abstains))
}

func (m *Member) keepBallot(ctx context.Context, written ballot) {
	for {
		s, ok := m.await(ctx, func(s situation) bool { return s.ballot() != written })
		if !ok {
			return
		}
		if err := m.writeBallot(s.ballot()); err != nil {
			m.noteFailure(keepalived, err)
			pause(ctx, restartPause)
			continue
		}
		written = s.ballot()
	}
}
