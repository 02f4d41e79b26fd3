package route

import "strings"

// A template has at most maxSegments segments, each of at most maxSegment bytes.
const maxSegments, maxSegment = 8, 32

// Template names the route of a request for which spans give none, as in "GET /v2/users/*/orders". A segment that
// seems to be an id becomes a wildcard. Ids that are plain words stay, so the number of templates has no bound.
func Template(method, path string) string {
	var buffer [128]byte
	template, segments := append(append(buffer[:0], method[:min(len(method), maxSegment)]...), ' '), 0
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "" {
			continue
		}
		if seemsID(segment) {
			segment = "*"
		}
		template = append(append(template, '/'), segment...)
		if segments++; segments == maxSegments {
			break
		}
	}
	if segments == 0 {
		template = append(template, '/')
	}
	return string(template)
}

// seemsID allows a name one digit after its first letter, as in "v2" or "oauth2".
func seemsID(segment string) bool {
	const digits = "0123456789"
	first := strings.IndexAny(segment, digits)
	return len(segment) > maxSegment || first == 0 || first != strings.LastIndexAny(segment, digits)
}
