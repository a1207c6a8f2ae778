package weir

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"

	"github.com/rs/zerolog"
)

// newLogger returns a logger for the rest of the module that writes to the caller's.
func newLogger(to *slog.Logger) zerolog.Logger {
	level := zerolog.WarnLevel
	switch ctx := context.Background(); {
	case to == nil:
		to = slog.Default()
	case to.Enabled(ctx, slog.LevelDebug):
		level = zerolog.DebugLevel
	case to.Enabled(ctx, slog.LevelInfo):
		level = zerolog.InfoLevel
	}
	return zerolog.New(slogWriter{to}).Level(level)
}

type slogWriter struct{ to *slog.Logger }

// Write takes one event, as JSON.
func (w slogWriter) Write(event []byte) (int, error) {
	var fields map[string]any
	if err := json.Unmarshal(event, &fields); err != nil {
		return 0, err
	}
	message, _ := fields[zerolog.MessageFieldName].(string)
	name, _ := fields[zerolog.LevelFieldName].(string)
	var level slog.Level
	if level.UnmarshalText([]byte(name)) != nil {
		level = slog.LevelError
	}
	var attrs []slog.Attr
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if key != zerolog.MessageFieldName && key != zerolog.LevelFieldName {
			attrs = append(attrs, slog.Any(key, fields[key]))
		}
	}
	w.to.LogAttrs(context.Background(), level, message, attrs...)
	return len(event), nil
}
