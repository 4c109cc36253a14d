// Command terraform-provider-gwagent is the plugin through which Terraform and OpenTofu drive gateways.
package main

import (
	"context"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"github.com/gwagent/gwagent/terraform-provider-gwagent/internal/provider"
)

// version is set by the Makefile.
var version = "0.0.0"

func main() {
	options := providerserver.ServeOpts{Address: "registry.terraform.io/gwagent/gwagent"}
	if err := providerserver.Serve(context.Background(), provider.New(version), options); err != nil {
		log.Fatal(err)
	}
}
