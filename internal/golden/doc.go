// Package golden holds data folders that earlier builds wrote, and tests that this build opens each
// and finishes its jobs. It has no code but tests.
package golden
