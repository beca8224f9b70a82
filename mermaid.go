package tiered

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tiered-go/tiered/internal/plain"
)

// Mermaid draws the plan as a Mermaid flowchart: a box for each group, and arrows
// for what waits for what, less those that others imply. Where many tasks wait for
// many, the arrows meet in a dot, so that the picture grows no faster than the job.
func (p JobPlan) Mermaid() string {
	c := &chart{plan: compile(p.shapes()), newest: map[string]*bunch{}}
	c.WriteString("flowchart LR\n")
	c.writeNodes()
	for lo := 0; lo < len(c.order); {
		hi := c.runEnd(lo, len(c.order), sameTier)
		c.writeTier(lo, hi)
		lo = hi
	}
	return c.String()
}

// chart is a flowchart being written, tier by tier.
type chart struct {
	strings.Builder
	*plan
	newest map[string]*bunch // by group
	loose  []*bunch          // those that nothing waits for yet
	dots   int
}

// bunch is one group's tasks in one tier.
type bunch struct {
	*shape            // of its first task
	nodes    []string // its tasks, or the dot that they lead to
	after    []*bunch
	afterAll bool
	followed bool
	uses     int
}

// implies reports whether waiting for c is also waiting for other.
func (c *bunch) implies(other *bunch) bool {
	return other.tier < c.tier && (c.afterAll || other.group == "" || slices.Contains(c.after, other))
}

func (c *chart) writeNodes() {
	var groups []string
	members := map[string][]int{}
	for i, t := range c.shapes {
		if members[t.group] == nil {
			groups = append(groups, t.group)
		}
		members[t.group] = append(members[t.group], i)
	}
	for g, group := range groups {
		indent := "  "
		if group != "" {
			fmt.Fprintf(c, "  subgraph g%d[\"%s\"]\n", g, mermaidText(group))
			indent = "    "
		}
		for _, i := range members[group] {
			t := &c.shapes[i]
			note := fmt.Sprintf("tier %d", t.tier)
			if t.declared().Optional {
				note += ", optional"
			}
			if t.declared().Always {
				note += ", always"
			}
			fmt.Fprintf(c, "%st%d[\"%s<br>%s\"]\n", indent, i, mermaidText(t.name), note)
		}
		if group != "" {
			c.WriteString("  end\n")
		}
	}
}

func (c *chart) writeTier(lo, hi int) {
	var added []*bunch
	var waitForAll []string
	for at := lo; at < hi; {
		end, t := c.runEnd(at, hi, sameGate), c.at(at)
		if len(added) == 0 || added[len(added)-1].group != t.group {
			added = append(added, &bunch{shape: t})
		}
		var nodes []string
		for _, item := range c.order[at:end] {
			nodes = append(nodes, fmt.Sprintf("t%d", item.Index))
		}
		own := added[len(added)-1]
		own.nodes = append(own.nodes, nodes...)
		if t.group == "" || t.declared().AfterAll {
			own.afterAll, waitForAll = true, append(waitForAll, nodes...)
		} else {
			c.writeGate(t, own, nodes)
		}
		at = end
	}
	if waitForAll != nil {
		var ends []string
		for _, source := range c.loose {
			if !source.followed {
				ends = append(ends, source.nodes...)
			}
		}
		c.connect(ends, waitForAll, len(waitForAll))
		c.loose = nil
	}
	for _, own := range added {
		for _, source := range own.after {
			source.followed = true
		}
		c.newest[own.group] = own
	}
	c.loose = append(c.loose, added...)
}

// mostCompared bounds the search for implied arrows, which is quadratic.
const mostCompared = 32

func (c *chart) writeGate(t *shape, own *bunch, nodes []string) {
	var sources []*bunch
	for _, group := range slices.Compact(slices.Sorted(slices.Values(append([]string{"", t.group}, t.declared().After...)))) {
		if source := c.newest[group]; source != nil {
			sources = append(sources, source)
		}
	}
	for _, source := range sources {
		if len(sources) > mostCompared || !slices.ContainsFunc(sources, func(other *bunch) bool { return other.implies(source) }) {
			source.uses += len(nodes)
			source.nodes = c.connect(source.nodes, nodes, source.uses)
		}
		if len(own.after) < mostCompared {
			own.after = append(own.after, source)
		}
	}
}

// connect draws arrows from all of from to all of to, through a dot if that many
// uses would make a thicket. It returns what stands for from afterwards.
func (c *chart) connect(from, to []string, uses int) []string {
	if len(from)*uses > len(from)+uses+2 {
		c.dots++
		dot := []string{fmt.Sprintf("j%d", c.dots)}
		fmt.Fprintf(c, "  %s((\" \"))\n", dot[0])
		c.connect(from, dot, 1)
		from = dot
	}
	for _, a := range from {
		for _, b := range to {
			fmt.Fprintf(c, "  %s --> %s\n", a, b)
		}
	}
	return from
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
