package workers

import "slices"

// Drop removes a line's spans that are of no more use, once they must outnumber the
// rest, of which there are at most wanted. So it costs a constant for each span.
// A line that it empties leaves the queue.
func (q *Queue[O, T]) Drop(l *Line[O, T], wanted int, useless func(T) bool) {
	if len(l.inOrder)-l.head+len(l.heap) <= 2*wanted+64 {
		return
	}
	drop := func(s Span[T]) bool { return useless(s.Of) }
	l.inOrder, l.head = slices.DeleteFunc(slices.Delete(l.inOrder, 0, l.head), drop), 0
	l.heap = slices.DeleteFunc(l.heap, drop)
	slices.SortFunc(l.heap, func(a, b Span[T]) int { // which makes it a heap again
		if a.before(&b) {
			return -1
		}
		return 1
	})
	if l.Empty() {
		q.Leave(l)
	}
}
