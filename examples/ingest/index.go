package main

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/weir/weir"
)

// pageBreak is what pdftotext puts between pages.
const pageBreak = "\f"

// document is a job's payload.
type document struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// index stands in for a vector database. It is safe for concurrent use.
type index struct {
	mu    sync.Mutex
	pages map[entry][]embedded
}

type entry struct{ customer, document string }

func (ix *index) handlers() weir.Handlers {
	return weir.Handlers{"split": weir.Func(split), "index": weir.Func(ix.add)}
}

func split(_ context.Context, doc document) ([]string, error) {
	return strings.Split(strings.TrimSuffix(doc.Text, pageBreak), pageBreak), nil
}

// add gets the API's answers in the order of the pages. It replaces the document, so running it
// twice does no harm.
func (ix *index) add(ctx context.Context, pages []embedded) (int, error) {
	attempt := weir.AttemptOf(ctx)
	var doc document
	if err := attempt.Data(&doc); err != nil {
		return 0, weir.Final(err)
	}
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if ix.pages == nil {
		ix.pages = map[entry][]embedded{}
	}
	ix.pages[entry{attempt.Key, doc.Name}] = pages
	return len(pages), nil
}

// search names the customer's page that is nearest to the query.
func (ix *index) search(customer string, query vector) string {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	best, nearest := "nothing", 0.0
	for e, pages := range ix.pages {
		for i, page := range pages {
			if near := query.dot(page.Embedding); e.customer == customer && near > nearest {
				best, nearest = fmt.Sprintf("%s, page %d", e.document, i+1), near
			}
		}
	}
	return best
}
