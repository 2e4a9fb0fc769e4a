package tokenize

// trie maps strings to values of 0 or more, and finds those that a text starts with. Node 0 is the root.
type trie struct {
	edges map[uint64]trieNode
}

type trieNode struct {
	index int32
	value int32 // -1 if no string ends here
}

func edge(from trieNode, r rune) uint64 { return uint64(from.index)<<32 | uint64(r) }

func (t *trie) step(from trieNode, r rune) (trieNode, bool) {
	node, ok := t.edges[edge(from, r)]
	return node, ok
}

func (t *trie) put(key string, value int32) {
	if t.edges == nil {
		t.edges = map[uint64]trieNode{}
	}
	var node trieNode
	for at := 0; at < len(key); {
		r, size := runeAt(key, at)
		at += size
		next, known := t.step(node, r)
		if !known {
			next = trieNode{index: int32(len(t.edges) + 1), value: -1}
		}
		if at == len(key) {
			next.value = value
		}
		if !known || at == len(key) {
			t.edges[edge(node, r)] = next
		}
		node = next
	}
}

// longestPrefix returns the value and the end of the longest key that starts at a position, or -1.
func longestPrefix[T bytesOrString](t *trie, text T, at int) (value int32, end int) {
	value = -1
	for node, ok := (trieNode{}), true; at < len(text); {
		r, size := runeAt(text, at)
		if node, ok = t.step(node, r); !ok {
			break
		}
		at += size
		if node.value >= 0 {
			value, end = node.value, at
		}
	}
	return value, end
}
