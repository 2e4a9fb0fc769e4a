// Package messages defines what travels between stoker's roles, and its msgpack encoding.
//
// A producer sends a [Chunk] of rows, a preprocessor turns it into padded [Batch] messages, and a
// worker answers each with a [Result].
package messages

// Version is the format version that this release writes, and the newest that it reads.
const Version = 1
