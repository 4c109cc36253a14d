package host

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// machineGroups are the events that can change where a packet goes. Routes vanish
// without one of their own when their link goes down, or their address or next hop goes.
const machineGroups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR |
	unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE | unix.RTMGRP_IPV4_RULE |
	1<<(unix.RTNLGRP_IPV6_RULE-1) | 1<<(unix.RTNLGRP_NEXTHOP-1)

// LinkEvents is a subscription to changes of links, addresses and routes.
type LinkEvents struct{ conn *netlink.Conn }

// SubscribeLinks starts to collect events. Call it before the first pass, so that none is missed.
func SubscribeLinks() (*LinkEvents, error) {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{Groups: machineGroups})
	if err != nil {
		return nil, fmt.Errorf("subscribe to link events: %w", err)
	}
	return &LinkEvents{conn}, nil
}

// Run calls changed for each event, until ctx ends. An event only means "look
// again", so an overflow that lost some is just one more.
func (e *LinkEvents) Run(ctx context.Context, changed func()) error {
	defer context.AfterFunc(ctx, e.Close)()
	for {
		events, err := e.conn.Receive()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("read link events: %w", err)
		}
		if err != nil || slices.ContainsFunc(events, needsPass) {
			changed()
		}
	}
}

// needsPass is false for the renewal of a fenced address, which is the agent's own doing.
func needsPass(event netlink.Message) bool {
	if event.Header.Type != unix.RTM_NEWADDR || len(event.Data) < unix.SizeofIfAddrmsg {
		return true
	}
	attrs, _ := netlink.UnmarshalAttributes(event.Data[unix.SizeofIfAddrmsg:])
	return !slices.ContainsFunc(attrs, func(a netlink.Attribute) bool {
		isLifetimes := a.Type == unix.IFA_CACHEINFO && len(a.Data) == unix.SizeofIfaCacheinfo
		return isLifetimes && time.Duration(binary.NativeEndian.Uint32(a.Data[4:]))*time.Second == FenceTime
	})
}

// Close ends the subscription.
func (e *LinkEvents) Close() { _ = e.conn.Close() }

// changeFlag says whether there has been an event. The kernel queues one as it makes the
// change, so unlike a goroutine that reads them, this never lags behind.
type changeFlag struct {
	socket int
	raised bool
}

func newChangeFlag() (*changeFlag, error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("subscribe to link events: %w", err)
	}
	if err := unix.Bind(socket, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: machineGroups}); err != nil {
		return nil, errors.Join(fmt.Errorf("subscribe to link events: %w", err), unix.Close(socket))
	}
	return &changeFlag{socket: socket, raised: true}, nil
}

func (f *changeFlag) close() { _ = unix.Close(f.socket) }

func (f *changeFlag) raise() { f.raised = true }

// take reports whether the flag is raised, and lowers it.
func (f *changeFlag) take() bool {
	raised := f.raised
	f.raised = false
	for {
		_, err := unix.Read(f.socket, make([]byte, 1))
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return raised || !errors.Is(err, unix.EAGAIN)
		}
		raised = true
	}
}
