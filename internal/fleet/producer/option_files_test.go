package producer

import "testing"

func TestAPublishedJobsSchemaIsAFileUnlessItIsJSON(t *testing.T) {
	for text, want := range map[string]string{"order.json": "order.json", "gs://b/order": "gs://b/order", `{"type": "null"}`: "", `{"type":`: "", "true": ""} {
		keys, f := map[string]any{"json_schema": text, "system": "rules.txt"}, &Flags{}
		if err := f.TakeFiles(keys); err != nil || f.Files["json_schema"] != want || (keys["json_schema"] == nil) != (want != "") || f.Files["system"] != "" {
			t.Errorf("%s gave the files %v and the keys %v, %v", text, f.Files, keys, err)
		}
	}
}
