package tiered

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tiered-go/tiered/internal/plain"
)

// Mermaid draws the plan as a Mermaid flowchart: a box for each group, and arrows
// for what waits for what. Where many tasks wait for many, the arrows meet in a
// dot, so that the picture grows no faster than the job.
func (p JobPlan) Mermaid() string {
	compiled := compile(p.shapes())
	var b strings.Builder
	b.WriteString("flowchart LR\n")
	p.writeNodes(&b)

	// Each latch stands for the nodes that end last before it opens. Those of a
	// group's earlier tiers are behind them, and need no arrows of their own.
	fronts := make([][]string, len(compiled.latches))
	isCell := make([]bool, len(compiled.latches))
	for _, l := range compiled.cell {
		isCell[l] = true
	}
	reach := newReach(compiled)
	for l, at := range compiled.latches {
		if !isCell[l] {
			for _, source := range reach.direct(int32(l)) {
				fronts[l] = append(fronts[l], fronts[source]...)
			}
		}
		fans := int(at.hi - at.lo)
		for _, next := range compiled.followers(int32(l)) {
			fans += int(compiled.latches[next].hi - compiled.latches[next].lo)
		}
		if len(fronts[l])*fans > len(fronts[l])+fans+2 {
			dot := fmt.Sprintf("j%d", l)
			fmt.Fprintf(&b, "  %s((\" \"))\n", dot)
			writeArrows(&b, fronts[l], dot)
			fronts[l] = []string{dot}
		}
		for _, item := range compiled.order[at.lo:at.hi] {
			node, cell := fmt.Sprintf("t%d", item.Index), compiled.cell[item.Index]
			writeArrows(&b, fronts[l], node)
			fronts[cell] = append(fronts[cell], node)
		}
	}
	return b.String()
}

func (p *JobPlan) writeNodes(b *strings.Builder) {
	var groups []string
	members := map[string][]int{}
	for i, t := range p.Tasks {
		if members[t.Group] == nil {
			groups = append(groups, t.Group)
		}
		members[t.Group] = append(members[t.Group], i)
	}
	for g, group := range groups {
		indent := "  "
		if group != "" {
			fmt.Fprintf(b, "  subgraph g%d[\"%s\"]\n", g, mermaidText(group))
			indent = "    "
		}
		for _, i := range members[group] {
			t := &p.Tasks[i]
			note := fmt.Sprintf("tier %d", t.Tier)
			if t.Optional {
				note += ", optional"
			}
			if t.Always {
				note += ", always"
			}
			fmt.Fprintf(b, "%st%d[\"%s<br>%s\"]\n", indent, i, mermaidText(t.Name), note)
		}
		if group != "" {
			b.WriteString("  end\n")
		}
	}
}

func writeArrows(b *strings.Builder, from []string, to string) {
	for _, node := range from {
		fmt.Fprintf(b, "  %s --> %s\n", node, to)
	}
}

// mermaidText writes all that Mermaid or HTML might act on as numeric entities.
func mermaidText(text string) string {
	var b strings.Builder
	for _, r := range plain.Line(text) {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" -./,", r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "#%d;", r)
		}
	}
	return b.String()
}

// reach leaves out of a picture the waits that others imply.
type reach struct {
	sources [][]int32 // for each latch, those that it waits for
	tier    []int     // for each cell, its tier
	group   []string
	isCell  []bool
	behind  map[[2]int32]bool // the first latch opens only after the second
}

func newReach(p *plan) *reach {
	n := len(p.latches)
	r := &reach{make([][]int32, n), make([]int, n), make([]string, n), make([]bool, n), map[[2]int32]bool{}}
	for l, at := range p.latches {
		for _, next := range p.followers(int32(l)) {
			r.sources[next] = append(r.sources[next], int32(l))
		}
		for k, item := range p.order[at.lo:at.hi] {
			if cell, t := p.cell[item.Index], &p.shapes[item.Index]; k == 0 {
				r.tier[cell], r.group[cell], r.isCell[cell] = t.tier, t.group, true
				for _, source := range r.sources[l] {
					r.behind[[2]int32{cell, source}] = true
				}
			}
		}
	}
	return r
}

// direct returns the cells that a gate or barrier waits for, and that no other of
// them waits for. It is called for latches in order, and remembers barriers' answers.
func (r *reach) direct(l int32) []int32 {
	sources := slices.Compact(slices.Sorted(slices.Values(r.sources[l])))
	return slices.DeleteFunc(slices.Clone(sources), func(a int32) bool {
		return len(sources) <= 64 && slices.ContainsFunc(sources, func(b int32) bool { return r.implies(b, a) })
	})
}

func (r *reach) implies(b, a int32) bool {
	return r.behind[[2]int32{b, a}] || r.isCell[a] && r.isCell[b] && r.tier[a] < r.tier[b] && (r.group[a] == "" || r.group[b] == "")
}
