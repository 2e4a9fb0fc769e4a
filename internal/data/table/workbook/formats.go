package workbook

import (
	"regexp"
	"strings"

	"github.com/xuri/excelize/v2"
)

const (
	dateCode  = `yyyy\-mm\-dd`
	clockCode = `hh:mm:ss`
)

// decoration matches the parts of a format code that are not digits or units: quoted and escaped
// text, colours and locales.
var decoration = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^]]*]|general`)

// elapsed matches a format whose hours or minutes go on past a day.
var elapsed = regexp.MustCompile(`\[h|\[m+]:s`)

// plainFormats replaces every number format, since most of them round, and dates follow a locale.
func plainFormats(file *excelize.File) error {
	if file.Styles == nil || file.Styles.CellXfs == nil {
		return nil
	}
	custom := map[int]string{}
	if file.Styles.NumFmts != nil {
		for _, format := range file.Styles.NumFmts.NumFmt {
			custom[format.NumFmtID] = format.FormatCode
		}
	}
	plain, ids := map[int]string{}, map[string]*int{}
	for i, style := range file.Styles.CellXfs.Xf {
		if style.NumFmtID != nil {
			plain[i] = plainCode(*style.NumFmtID, custom)
		}
	}
	for _, code := range plain {
		if code == "" || ids[code] != nil {
			continue
		}
		style, err := file.NewStyle(&excelize.Style{CustomNumFmt: &code})
		if err != nil {
			return err
		}
		ids[code] = file.Styles.CellXfs.Xf[style].NumFmtID
	}
	for i, code := range plain {
		file.Styles.CellXfs.Xf[i].NumFmtID = ids[code]
	}
	return nil
}

// plainCode is the code to use for a format, or empty for none. The built-in formats' numbers are
// from ECMA-376, part 1, 18.8.30.
func plainCode(id int, custom map[int]string) string {
	code, isCustom := custom[id]
	lower := strings.ToLower(code)
	units := decoration.ReplaceAllString(lower, "")
	date, clock := strings.ContainsAny(units, "yd"), strings.ContainsAny(units, "hs")
	date = date || (!clock && strings.Contains(units, "m"))
	if !isCustom {
		clock = (18 <= id && id <= 22) || (32 <= id && id <= 35) || id == 45 || id == 47
		date = id == 22 || (!clock && ((14 <= id && id <= 17) || (27 <= id && id <= 36) || (50 <= id && id <= 58)))
	}
	switch {
	case elapsed.MatchString(lower) || (id == 46 && !isCustom):
		return "[h]:mm:ss"
	case date && clock:
		return dateCode + `\ ` + clockCode
	case date:
		return dateCode
	case clock:
		return clockCode
	case strings.HasPrefix(units, "00") && !strings.ContainsAny(units, ".%"):
		// Leading zeros belong to a postal code or an id.
		return code
	}
	return ""
}
