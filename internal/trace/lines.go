package trace

import (
	"bufio"
	"bytes"
	"errors"
	"io"
)

// lineReader splits text at LF, CRLF or a lone CR.
type lineReader struct {
	text *bufio.Reader
	// number is that of the last line read.
	number int
	long   []byte
	// afterCR is true if the last line ended with a CR, to which an LF may belong.
	afterCR bool
	// cut is true if the rest of a line that was too long is still to come.
	cut bool
}

// next returns a line without its end, valid until the next call, or io.EOF.
// It returns errTooLong as soon as a line passes the limit, and can go on after that.
func (r *lineReader) next() ([]byte, error) {
	for r.cut {
		_, ended, err := r.piece()
		if err != nil {
			return nil, err
		}
		r.cut = !ended
	}
	r.number++
	r.long = r.long[:0]
	for {
		piece, ended, err := r.piece()
		switch {
		case errors.Is(err, io.EOF) && len(r.long) > 0:
			return r.long, nil
		case err != nil:
			return nil, err
		case len(r.long)+len(piece) > MaxLineBytes:
			r.cut = !ended
			return nil, errTooLong
		case ended && len(r.long) == 0:
			return piece, nil
		}
		if r.long = append(r.long, piece...); ended {
			return r.long, nil
		}
	}
}

// piece takes what is buffered of the current line.
func (r *lineReader) piece() (piece []byte, ended bool, err error) {
	const window = 1024 // keeps the search for an LF short in a file that has none
	if _, err := r.text.Peek(1); err != nil {
		return nil, false, err
	}
	piece, _ = r.text.Peek(min(r.text.Buffered(), window))
	taken := len(piece)
	if r.afterCR && piece[0] == '\n' {
		r.afterCR = false
		_, err = r.text.Discard(1)
		return nil, false, err
	}
	r.afterCR = false
	if i := bytes.IndexByte(piece, '\n'); i >= 0 {
		piece, taken, ended = piece[:i], i+1, true
	}
	if i := bytes.IndexByte(piece, '\r'); i >= 0 {
		piece, taken, ended, r.afterCR = piece[:i], i+1, true, true
	}
	_, err = r.text.Discard(taken)
	return piece, ended, err
}
