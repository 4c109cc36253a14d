package nft

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/gwagent/gwagent/dataplane/internal/nfnl"
	"github.com/gwagent/gwagent/dataplane/internal/ruleset"
)

// eventBuffer holds the deletion of some 10,000 rules of other tables, which a flush may report before ours.
const eventBuffer = 4 << 20

// Events is a subscription to what other programs do to the agent's table.
// It may lose some in a burst, so the generation has to be polled as well.
type Events struct {
	conn    *netlink.Conn
	dialErr error
	joined  bool // only the Table's goroutine uses it
}

func newEvents() *Events {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return &Events{dialErr: err}
	}
	if err := errors.Join(conn.SetReadBuffer(eventBuffer), conn.SetOption(netlink.NoENOBUFS, true)); err != nil {
		return &Events{dialErr: errors.Join(err, conn.Close())}
	}
	return &Events{conn: conn}
}

// Run calls changed once for each transaction that touches the table, until ctx ends. Any one goroutine may call it.
func (e *Events) Run(ctx context.Context, changed func()) error {
	if e.dialErr != nil {
		return fmt.Errorf("subscribe to nftables events: %w", e.dialErr)
	}
	defer context.AfterFunc(ctx, e.close)()
	defer e.close()
	reported := -1
	for {
		messages, err := e.conn.Receive()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return fmt.Errorf("read nftables events: %w", err)
		}
		for _, m := range messages {
			if transaction, ours := decodeEvent(m); ours && transaction != reported {
				reported = transaction
				changed()
			}
		}
	}
}

// decodeEvent reads a struct nfgenmsg, whose resource id is the low half of the generation, and the table's name.
func decodeEvent(m netlink.Message) (transaction int, ours bool) {
	if len(m.Data) < nfnl.HeaderLen || m.Data[0] != unix.NFPROTO_INET {
		return 0, false
	}
	name := nfnl.Attrs(m.Data[nfnl.HeaderLen:]).Get(attrTable).Text()
	return int(binary.BigEndian.Uint16(m.Data[2:])), name == ruleset.TableName
}

// join starts the events. If it cannot, the next call tries again.
func (e *Events) join() {
	if e.conn != nil && !e.joined {
		err := e.conn.JoinGroup(unix.NFNLGRP_NFTABLES)
		e.joined = err == nil
	}
}

// pause keeps the agent's own commit from being reported. While anyone listens, in any
// network namespace, the kernel also holds 8 KiB for each element of a transaction.
func (e *Events) pause() (resume func()) {
	if !e.joined {
		return func() {}
	}
	_ = e.conn.LeaveGroup(unix.NFNLGRP_NFTABLES) // at worst, one more pass
	e.joined = false
	return e.join
}

func (e *Events) close() {
	if e.conn != nil {
		_ = e.conn.Close()
	}
}
