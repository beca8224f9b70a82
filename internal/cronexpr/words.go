package cronexpr

import (
	"fmt"
	"strconv"
	"strings"
)

// This file puts ascending lists of numbers into English.

// stepOf returns the distance between evenly spaced values, or 0 if they are not.
func stepOf(values []int) int {
	if len(values) < 2 {
		return 0
	}
	step := values[1] - values[0]
	for i, v := range values {
		if v != values[0]+i*step {
			return 0
		}
	}
	return step
}

// periodOf returns the step of values that start at 0 and keep their spacing
// when the cycle starts again, or 0 if they do not.
func periodOf(values []int, cycle int) int {
	if step := stepOf(values); values[0] == 0 && step*len(values) == cycle {
		return step
	}
	return 0
}

// isLongProgression reports whether values are better given by their step than one by one.
func isLongProgression(values []int) bool { return len(values) > 6 && stepOf(values) > 1 }

// runs splits values into stretches of consecutive numbers.
func runs(values []int) [][]int {
	var all [][]int
	start := 0
	for i, v := range values {
		if i+1 == len(values) || values[i+1] != v+1 {
			all = append(all, values[start:i+1])
			start = i + 1
		}
	}
	return all
}

// nameValues names each value, but three or more in a row as "first to last".
func nameValues(values []int, name func(int) string) []string {
	var parts []string
	for _, run := range runs(values) {
		if len(run) >= 3 {
			parts = append(parts, name(run[0])+" to "+name(run[len(run)-1]))
			continue
		}
		for _, v := range run {
			parts = append(parts, name(v))
		}
	}
	return parts
}

func describeValues(values []int) string {
	if isLongProgression(values) {
		return fmt.Sprintf("%d to %d in steps of %d", values[0], values[len(values)-1], stepOf(values))
	}
	return list(nameValues(values, strconv.Itoa))
}

// labeled gives "minute 5" or "minutes 5 and 35".
func labeled(unit string, values []int) string {
	return plural(len(values), unit) + " " + describeValues(values)
}

func every(n int, unit string) string {
	if n == 1 {
		return "every " + unit
	}
	return "every " + quantity(n, unit)
}

func quantity(n int, unit string) string { return strconv.Itoa(n) + " " + plural(n, unit) }

func plural(n int, unit string) string {
	if n == 1 {
		return unit
	}
	return unit + "s"
}

func ordinal(n int) string {
	suffix := "th"
	if last := n % 10; last <= 3 && n/10 != 1 {
		suffix = [...]string{"th", "st", "nd", "rd"}[last]
	}
	return strconv.Itoa(n) + suffix
}

func list(parts []string) string { return join(parts, "and") }

func join(parts []string, conjunction string) string {
	last := len(parts) - 1
	if last < 1 {
		return strings.Join(parts, "")
	}
	return strings.Join(parts[:last], ", ") + " " + conjunction + " " + parts[last]
}
