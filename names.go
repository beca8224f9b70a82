package tiered

import (
	"hash/maphash"
	"math/bits"
)

// A plan finds tasks by name in a table of their indices. A map would do, but it
// took a fifth of a Fork's time and memory, and this holds no pointer.

var nameSeed = maphash.MakeSeed()

// indexNames makes room for enter, with the table at most half full.
func (p *plan) indexNames() { p.names = make([]int32, 2<<bits.Len(uint(len(p.shapes)))) }

// place returns where the table has the name, or would. It holds indices plus one.
func (p *plan) place(name string) *int32 {
	mask := uint64(len(p.names) - 1)
	for at := maphash.String(nameSeed, name); ; at++ {
		if slot := &p.names[at&mask]; *slot == 0 || p.shapes[*slot-1].name == name {
			return slot
		}
	}
}

// enter indexes a task, and reports whether its name was free.
func (p *plan) enter(i int32) bool {
	slot := p.place(p.shapes[i].name)
	free := *slot == 0
	*slot = i + 1
	return free
}

func (p *plan) find(name string) (i int32, ok bool) {
	i = *p.place(name) - 1
	return i, i >= 0
}

func (p *plan) allNames() []string {
	names := make([]string, len(p.shapes))
	for i := range names {
		names[i] = p.shapes[i].name
	}
	return names
}
