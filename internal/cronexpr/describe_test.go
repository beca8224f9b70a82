package cronexpr_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDescribe(t *testing.T) {
	for expr, want := range map[string]string{
		"0 2 * * *":               "at 02:00 every day",
		"*/15 * * * 1-5":          "every 15 minutes, Monday to Friday",
		"0/3 * * * * *":           "every 3 seconds",
		"0 */1 * * * ?":           "every minute",
		"0 0 0-3 * * ?":           "at 00:00, 01:00, 02:00 and 03:00 every day",
		"0 1,2,5,9,20 * * *":      "at 01:00, 02:00, 05:00, 09:00 and 20:00 every day",
		"@hourly":                 "every hour",
		"0 */8 * * *":             "every 8 hours",
		"0 */5 * * *":             "every 5 hours from 00:00 to 20:00",
		"20 */3 * * *":            "every 3 hours at minute 20",
		"9 20 * * * *":            "every hour at minute 20, second 9",
		"30 8-18 * * *":           "every hour from 08:30 to 18:30",
		"10-40/5 6 * * *":         "every 5 minutes from 06:10 to 06:40",
		"*/10 9-11,14-16 * * *":   "every 10 minutes from 09:00 to 11:50 and from 14:00 to 16:50",
		"*/30 */2 * * *":          "every 30 minutes during hours 0 to 22 in steps of 2",
		"*/25 * * * *":            "at minutes 0, 25 and 50 of every hour",
		"*/9 * * * *":             "every 9 minutes from minute 0 to 54 of every hour",
		"5,10 7-9 * * *":          "at minutes 5 and 10 of hours 7 to 9",
		"30 */5 * * * *":          "every 5 minutes at second 30",
		"*/5 0 * * * *":           "every 5 seconds during minute 0 of every hour",
		"3,9 * * * * *":           "at seconds 3 and 9 of every minute",
		"3,9 1,2 * * * *":         "at seconds 3 and 9 of minutes 1 and 2 of every hour",
		"7 30 4 * 6-8 *":          "at 04:30:07 every day in June to August",
		"0 9 * * 0,6":             "at 09:00 on Saturday and Sunday",
		"0 0 9 ? * FRI-TUE":       "at 09:00, Friday to Tuesday",
		"0 9 1,2,11,23 * *":       "at 09:00 on the 1st, 2nd, 11th and 23rd of every month",
		"0 9 */3 3 *":             "at 09:00 on every 3rd day from the 1st to the 31st of March",
		"0 9 L * 3":               "at 09:00 on the last day of every month and on Wednesday",
		"0 9 1-31 * 3":            "at 09:00 every day",
		"0 9 * 11 4#4,1L":         "at 09:00 on the fourth Thursday and the last Monday of November",
		"spring:0 0 9 13 * 2,5":   "at 09:00 on the 13th of every month, if that is a Tuesday or a Friday",
		"0 0 9 12W,LW * ?":        "at 09:00 on the weekday nearest the 12th and the last weekday of every month",
		"0 0 9 L-1 * ?":           "at 09:00 on the day before the last day of every month",
		"0 0 9 L-2W * ? 2040":     "at 09:00 on the weekday nearest the 2nd day before the last day of every month, in 2040",
		"0 0 0 31 2 ?":            "never",
		"TZ=Europe/Rome @monthly": "at 00:00 on the 1st of every month (Europe/Rome)",
		"@every 60s":              "every minute",
		"@every 36h":              "every 36 hours",
		"@every 1h2m0.5s":         "every 1 hour, 2 minutes and 500 milliseconds",
	} {
		assert.Equal(t, want, parse(t, expr).Describe(), expr)
	}
}
