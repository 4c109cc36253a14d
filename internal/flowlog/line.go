package flowlog

import (
	"net/netip"
	"time"

	"github.com/gwagent/gwagent/internal/spec"
)

// Event is what a line tells of.
type Event string

// The events.
const (
	Open  Event = "open"
	Close Event = "close"
	Drop  Event = "drop"
	Lost  Event = "lost"
)

// Line is one line of the log. Its JSON names are public, and match the API's Flow.
type Line struct {
	Time                  time.Time `json:"time"`
	Event                 Event     `json:"event"`
	Protocol              string    `json:"protocol,omitzero"`
	Source                Endpoint  `json:"source,omitzero"`
	Destination           Endpoint  `json:"destination,omitzero"`
	TranslatedSource      Endpoint  `json:"translated_source,omitzero"`
	TranslatedDestination Endpoint  `json:"translated_destination,omitzero"`
	Network               spec.Name `json:"network,omitzero"`
	MAC                   string    `json:"mac,omitzero"`
	Reservation           spec.Name `json:"reservation,omitzero"`
	Resource              string    `json:"resource,omitzero"`
	Cause                 string    `json:"cause,omitzero"`

	*Totals        // at a close
	Count   uint64 `json:"count,omitzero"` // of what is lost, if that is known
}

// Totals is a flow's whole life.
type Totals struct {
	Start    time.Time `json:"start_time,omitzero"`
	Sent     uint64    `json:"sent_bytes"`
	Received uint64    `json:"received_bytes"`
}

// Endpoint is written without its port if it has none.
type Endpoint netip.AddrPort

func (e Endpoint) String() string {
	switch at := netip.AddrPort(e); {
	case !at.IsValid():
		return ""
	case at.Port() == 0:
		return at.Addr().String()
	default:
		return at.String()
	}
}

// MarshalText implements encoding.TextMarshaler.
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }
