package cronexpr_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tiered-go/tiered/internal/cronexpr"
)

func TestZoneNamesAsPeopleTypeThem(t *testing.T) {
	for _, name := range []string{
		"UTC", "Europe/Berlin", "America/New_York", "America/Argentina/Buenos_Aires", "America/Port-au-Prince",
		"Africa/Dar_es_Salaam", "Europe/Isle_of_Man", "Antarctica/McMurdo", "Antarctica/DumontDUrville", "Etc/GMT-14",
	} {
		loc := zone(t, strings.ToLower(name))
		assert.Equal(t, name, loc.String())
		for _, typed := range []string{name, strings.ToUpper(name), " " + name + "\r\n", strings.ReplaceAll(name, "_", " ")} {
			assert.Same(t, loc, zone(t, typed), typed)
		}
	}
}

func TestBadZoneNames(t *testing.T) {
	for name, want := range map[string]string{
		" ":                        "is empty",
		"Berlin":                   `unknown time zone "Berlin"; give an IANA name`,
		"Europe":                   "unknown time zone",
		"UTC+2":                    "unknown time zone",
		"Europe//Berlin":           "unknown time zone",
		"Europe/./Berlin":          "unknown time zone",
		"../zoneinfo/UTC":          "unknown time zone",
		strings.Repeat("x", 1<<20): "the limit is 64",
	} {
		_, err := cronexpr.LoadZone(name)
		assert.ErrorContains(t, err, want)
	}
}
