// Command protoc-gen-comments is the buf plugin that keeps the API's comments, which compiled descriptors lack, for the provider's schema.
package main

import (
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/pluginpb"
)

func main() {
	protogen.Options{}.Run(func(plugin *protogen.Plugin) error {
		plugin.SupportedFeatures = uint64(pluginpb.CodeGeneratorResponse_FEATURE_PROTO3_OPTIONAL)
		comments := map[protoreflect.FullName]string{}
		add := func(d protoreflect.Descriptor, comment protogen.CommentSet) {
			comments[d.FullName()] = strings.Join(strings.Fields(string(comment.Leading)), " ")
		}
		for _, file := range []string{"gwagent/v1/spec.proto", "gwagent/v1/status.proto"} {
			for _, message := range plugin.FilesByPath[file].Messages {
				add(message.Desc, message.Comments)
				for _, field := range message.Fields {
					add(field.Desc, field.Comments)
				}
			}
		}
		encoder := json.NewEncoder(plugin.NewGeneratedFile("comments.json", ""))
		encoder.SetIndent("", "  ")
		return encoder.Encode(comments)
	})
}
