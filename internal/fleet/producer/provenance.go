package producer

import (
	"encoding/json"

	"github.com/stoker/stoker/internal/data/option"
	"github.com/stoker/stoker/internal/fleet/journal"
)

// Version is stoker's, for provenance. A program sets it as it starts.
var Version string

// Provenance says how an output was made. It is in the report, and in Parquet's metadata.
type Provenance struct {
	Version string `json:"version"`
	// Model and Revision are as the workers have them. Only a model from the hub has a revision, which is its commit.
	Model       string `json:"model"`
	Revision    string `json:"revision,omitempty"`
	Fingerprint string `json:"fingerprint"`
	// Options are those that were given and that the output depends on, as a published job would have them.
	Options map[string]json.RawMessage `json:"options"`
}

// provenance is known once a worker has answered.
func (a *attempt) provenance(fingerprint string, options map[string]string) *Provenance {
	p := &Provenance{Version: Version, Fingerprint: fingerprint, Options: map[string]json.RawMessage{}}
	if p.Model, p.Revision = a.run.Model(); p.Model == "" {
		p.Model = a.Model
	}
	for flag, value := range options {
		p.Options[string(option.KeyOf(flag))] = json.RawMessage(value)
	}
	return p
}

func (p *Provenance) identity() *journal.Identity {
	identity := &journal.Identity{Model: p.Model, Fingerprint: p.Fingerprint, Options: map[string]string{}}
	for key, value := range p.Options {
		identity.Options[option.Key(key).Flag()] = string(value)
	}
	return identity
}
