// Package messages defines what travels between stoker's roles, and how it is encoded.
//
// In bulk, a producer sends a [Chunk] of rows, a preprocessor turns it into padded [Batch] messages,
// and a worker answers each with a [Result]. A [Request] goes straight to a worker, which sends a
// [Reply] or a [Failure]. A [Job] is published for a server to run, and followed by its [JobStatus].
package messages

// Version is the format version that this release writes, and the newest that it reads.
const Version = 1
