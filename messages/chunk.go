package messages

import "fmt"

// Header is what chunks and batches have in common: whose rows they hold, and how to compute them.
type Header struct {
	// Version is set by [Encode].
	Version int `msgpack:"version"`
	// Run is the id of the run that waits for the rows.
	Run string `msgpack:"run"`
	// Model is the model as the job named it. A service that has another one refuses the rows.
	Model   string  `msgpack:"model,omitempty"`
	Options Options `msgpack:"options"`
	// Rows are the run's numbers for the rows. A message with none asks only for the schema.
	Rows []int64 `msgpack:"rows"`
}

// Chunk is a run of rows on their way to a preprocessor.
type Chunk struct {
	Header `msgpack:",inline"`
	Texts  []string `msgpack:"texts"`
	// Paired says that the job's rows have second texts, which are in Pairs.
	Paired bool     `msgpack:"paired,omitempty"`
	Pairs  []string `msgpack:"pairs,omitempty"`
}

func (c *Chunk) version() *int { return &c.Version }

func (c *Chunk) validate() error {
	if len(c.Texts) != len(c.Rows) || (c.Paired && len(c.Pairs) != len(c.Rows)) || (!c.Paired && len(c.Pairs) != 0) {
		return fmt.Errorf("%d rows have %d texts and %d pairs", len(c.Rows), len(c.Texts), len(c.Pairs))
	}
	return nil
}
