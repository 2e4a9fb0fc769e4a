package graph

import (
	"context"
	"encoding/json"
)

// Build returns the graph for a request.
func Build(ctx context.Context, req Request) (Built, error) { return Built{}, ErrUnsupported }

// Describe reads a config.json.
func Describe(config []byte) (Description, error) {
	var c struct {
		T string `json:"model_type"`
	}
	err := json.Unmarshal(config, &c)
	return Description{Architecture: c.T}, err
}
