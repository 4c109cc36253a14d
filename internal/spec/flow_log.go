package spec

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/gwagent/gwagent/proto/gwagent/v1"
)

// FlowLog is what goes into the flow log, besides the matches of the rules that ask for it.
type FlowLog struct {
	Meta
	Translations, Drops bool
}

// FlowLog returns the flow log's settings.
func (g *Gateway) FlowLog() *FlowLog { return listOf[*FlowLog](g, KindFlowLog).Get("") }

// LogsPackets reports whether the table passes any packet to the flow log.
func (g *Gateway) LogsPackets() bool {
	for r := range g.Rules().All() {
		if r.Log {
			return true
		}
	}
	return g.FlowLog().Drops
}

func (*parser) flowLog(meta Meta) Resource {
	src := sourceOf[pb.FlowLog](meta)
	return &FlowLog{Meta: meta, Translations: src.GetTranslations(), Drops: src.GetDrops()}
}

func (l *FlowLog) canonical() proto.Message {
	return &pb.FlowLog{Translations: l.Translations, Drops: l.Drops}
}
