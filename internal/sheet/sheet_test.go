package sheet

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const clean = "cpu_use,memory,late\n0.5,1234.5,1\n-1.125,,0\n"

var training = Request{Columns: []string{"late"}, Others: true}

func TestSavedFormsReadAsTheCleanFile(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":            clean,
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 with tabs": wide,
		"bars":             strings.ReplaceAll(clean, ",", " | "),
		"decimal comma":    "cpu_use;memory;late\n0,5;1234,5;1\n-1,125;;0",
		"quoted commas":    "cpu_use,memory,late\n\"0,5\", \"1.234,5\",1\n\"-1,125\",,0\n",
		"thousands":        "cpu_use,memory,late\n.5,\"1,234.50\",1\n-1.125,,0\n",
		"typeset":          "cpu_use;memory;late\n5E-01;1\u202f234,5;1,0\n\u22121,125;#N/A;0\n",
		"names and words":  " CPU Use ,MEMORY,Late\n0.5,1234.5,TRUE\n-1.125,NaN,false\n",
		"empty rows":       "\n,,\ncpu_use,memory,late\n,,\n0.5,1234.5,1\n\n \n-1.125,,0\n,,\n",
		"empty columns":    ",cpu_use,memory,late,\n,0.5,1234.5,1,\n,-1.125,,0,,\n",
		"titles":           "sep=,\nlate,,\nA 19\" rack; all of May, by hand, for us, again\n\n" + clean,
		"joined files":     "cpu_use,memory,late\n0.5,1234.5,1\ncpu_use,memory,late\n-1.125,,0\n",
	} {
		for _, want := range []Request{training, {Columns: []string{"late", "cpu_use", "memory"}}} {
			got, err := Parse([]byte(text), want)
			if err != nil || fmt.Sprint(got.Rows) != "[[1 0.5 1234.5] [0 -1.125 NaN]]" || key(strings.Join(got.Names, " ")) != "late cpu use memory" {
				t.Errorf("%s: got %v, %v", name, got, err)
			}
		}
	}
}

func TestParse(t *testing.T) {
	only := func(names ...string) Request { return Request{Columns: names} }
	for _, c := range []struct {
		text string
		Request
		want string
	}{
		{"Title\n\nx,late\n\n1,0\n2,1\n", training, "[[0 1] [1 2]] [5 6]"},
		{"x,late\n1.234,0\n", training, "[[0 1.234]]"},
		{"x\n1.234\n", only("x"), "[[1.234]]"},
		{"x\n1,5\n", only("x"), "[[1.5]]"},
		{",x,X,note,note\nc,1,2,a,b\n", only("X", "x"), "[[2 1]]"},
		{"x,host,late\n1,a,0\n", Request{Columns: []string{"late"}, Others: true, Ignore: []string{"Host"}}, "{[late x] [[0 1]]"},
		{"x;y\n1.234;5\n", Request{Columns: []string{"x"}, Decimal: Comma}, "[[1234]]"},
		{"x;y\n1.234;5\n", Request{Columns: []string{"x"}, Decimal: Point}, "[[1.234]]"},
		{"x;y\n1.234;1.234.567\n", only("x", "y"), "[[1234 1.234567e+06]]"},

		{"x;late\n1.234;0\n", training, `line 2, column "x": "1.234" could have a decimal mark or a thousands separator`},
		{"x,late\n\"1,234\",0\n", training, "thousands separator"},
		{"x;late\n0.5;0\n0,5;1\n", training, `has a decimal point, but line 3`},
		{"x;y\n0.5;5\n", Request{Columns: []string{"x"}, Decimal: Comma}, "not a number with a decimal comma"},
		{"x,late\n0,5,1\n", training, "line 2 has more cells"},
		{"x,late\n1,0\n1", training, "line 3 has 1 of the header's 2 cells"},
		{"x,late\n1,0\n\"1,0\n2,1\n", training, `line 3: extraneous or missing "`},
		{",x,late\n0,1,0\n", training, "column 1, which has no name"},
		{"x,late\n2048M,0\n", training, `"2048M" is not a plain number`},
		{"x,late\n5%,0\n", training, "not a plain number"},
		{"x,late\ninf,0\n", training, "not a plain number"},
		{"x;late\n1,2,3;0\n", training, "not a plain number"},
		{"x,late\n1e39,0\n", training, "past the limit"},
		{"x,x,late\n", training, `two columns are called "x"`},
		{"Late,LATE\n", training, "two columns"},
		{"x\n", only("x", "X"), "asked for twice"},
		{"Title\na;b\n1,5;2,5\n", training, `line 2: no column is called "late"; there are a, b`},
		{"m\xe9moire,late\n", training, "UTF-8"},
		{"m\xe9moire\n", only("mémoire"), "UTF-8"},
		{"PK\x03\x04\x00", training, "not text"},
		{"x,late\n" + strings.Repeat(",", maxLineBytes+1), training, "line 2 is past the limit"},
		{"\n\n", training, "no header"},
		{strings.Repeat("x,", maxColumns) + "late\n", training, "limit of 2000 columns"},
		{"x\n" + strings.Repeat("1\n", maxRows+1), only("x"), "line 1000002 is past the limit"},
	} {
		table, err := Parse([]byte(c.text), c.Request)
		got := fmt.Sprint(table)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%.60q: got %.200s, want %s", c.text, got, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add("\"a\nb\";late\r\n1.234,5;TRUE\r\n;\r\n")
	f.Fuzz(func(t *testing.T, text string) {
		table, _ := Parse([]byte(text), training)
		for i, row := range table.Rows {
			if len(row) != len(table.Names) || table.Lines[i] < 2 {
				t.Fatalf("got %v", table)
			}
		}
	})
}
