// Package suggest finds the names that a mistyped one may have meant.
package suggest

import (
	"cmp"
	"slices"
	"strings"
)

// longest bounds the quadratic comparison; nobody types a longer name.
const longest = 128

// Near returns up to n of names that are close to wrong, the closest first.
// Letter case and surrounding blanks count for nothing.
func Near(wrong string, names []string, n int) []string {
	type match struct {
		name  string
		edits int
	}
	want := strings.ToLower(strings.TrimSpace(wrong))
	if want == "" || len(want) > longest {
		return nil
	}
	allowed := max(2, len(want)/3)
	var matches []match
	for _, name := range names {
		have := strings.ToLower(strings.TrimSpace(name))
		if len(have) > longest {
			continue
		}
		edits := distance([]rune(want), []rune(have))
		if edits <= allowed || strings.Contains(have, want) || len(have) > 2 && strings.Contains(want, have) {
			matches = append(matches, match{name, edits})
		}
	}
	slices.SortFunc(matches, func(a, b match) int {
		return cmp.Or(cmp.Compare(a.edits, b.edits), cmp.Compare(a.name, b.name))
	})
	var near []string
	for _, m := range matches[:min(n, len(matches))] {
		near = append(near, m.name)
	}
	return near
}

// distance counts the insertions, deletions and replacements that turn a into b.
func distance(a, b []rune) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		diagonal := row[0]
		row[0] = i + 1
		for j := range b {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
