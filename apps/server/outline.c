/* One pass copies the text, with [start,end] in place of every array at a tensor's depth. As none
 * is left there, a client cannot forge one. Jansson judges the copy. */
#include "outline.h"

#include <stdio.h>
#include <string.h>

/* The containers around a tensor's arrays: the request, its list of inputs, and the input. */
enum {
    TENSOR_DEPTH = 3
};

typedef struct outliner {
    span text;
    const char *at;
    fault *failure;
    size_t depth, marks, length;
    char copy[MOST_OUTLINE_BYTES];
} outliner;

static bool keep(outliner *self, const char *bytes, size_t count) {
    if (count > sizeof self->copy - self->length || self->marks > MOST_OUTLINE_MARKS) {
        return REFUSE(self->failure, HTTP_TOO_LARGE,
                      "apart from tensors' arrays, the JSON may have %d bytes and %d parts",
                      MOST_OUTLINE_BYTES, MOST_OUTLINE_MARKS);
    }
    memcpy(self->copy + self->length, bytes, count);
    self->length += count;
    return true;
}

/* Moves past one string or one other character, and follows the depth. */
static bool step(outliner *self) {
    char c = *self->at++;
    if (c == '"') {
        while (self->at < self->text.end && *self->at != '"') {
            self->at += *self->at == '\\' && self->at + 1 < self->text.end ? 2 : 1;
        }
        self->at += self->at < self->text.end;
    } else if ((c == '[' || c == '{') && ++self->depth > MOST_JSON_DEPTH) {
        return REFUSE(self->failure, HTTP_BAD_REQUEST, "the JSON nests more than %d deep",
                      MOST_JSON_DEPTH);
    } else if ((c == ']' || c == '}') && self->depth > 0) {
        self->depth--;
    }
    return true;
}

static bool leave_array(outliner *self) {
    const char *start = self->at;
    do {
        if (self->at == self->text.end) {
            return REFUSE(self->failure, HTTP_BAD_REQUEST, "the JSON ends inside an array");
        }
        if (!step(self)) {
            return false;
        }
    } while (self->depth > TENSOR_DEPTH);
    char place[48];
    int length =
        snprintf(place, sizeof place, "[%td,%td]", start - self->text.at, self->at - self->text.at);
    self->marks += 2;
    return keep(self, place, (size_t)length);
}

static bool copy_next(outliner *self) {
    const char *start = self->at;
    if (*start == '[' && self->depth == TENSOR_DEPTH) {
        return leave_array(self);
    }
    if (is_json_blank(*start)) {
        while (self->at < self->text.end && is_json_blank(*self->at)) {
            self->at++;
        }
        return keep(self, " ", 1);
    }
    self->marks += *start == ',' || *start == ':' || *start == '[' || *start == '{';
    return step(self) && keep(self, start, (size_t)(self->at - start));
}

static void begin(outliner *self, span text, fault *failure) {
    self->text = text;
    self->at = text.at;
    self->failure = failure;
    self->depth = self->marks = self->length = 0;
    if (text.end - text.at >= 3 && memcmp(text.at, "\xef\xbb\xbf", 3) == 0) {
        self->at += 3; /* the byte order mark that Windows' tools write */
    }
}

/* Jansson's position is in the copy, so the text is copied again as far as that. */
static void explain(outliner *self, const json_error_t *error) {
    begin(self, self->text, self->failure);
    size_t line = 1;
    for (const char *counted = self->at;
         self->length < (size_t)error->position && self->at < self->text.end;) {
        for (; counted < self->at; counted++) {
            line += *counted == '\n';
        }
        (void)copy_next(self);
    }
    fault_set(self->failure, HTTP_BAD_REQUEST, "the body is not valid JSON at line %zu: %s%s", line,
              error->text,
              json_error_code(error) == json_error_invalid_utf8 ? "; it must be UTF-8" : "");
}

json_t *outline_parse(span text, fault *failure) {
    outliner self; /* not zeroed, so that a short request touches little of the stack */
    begin(&self, text, failure);
    while (self.at < text.end) {
        if (!copy_next(&self)) {
            return NULL;
        }
    }
    json_error_t error;
    json_t *tree = json_loadb(self.copy, self.length, JSON_REJECT_DUPLICATES, &error);
    if (!tree) {
        explain(&self, &error);
    } else if (!json_is_object(tree)) {
        fault_set(failure, HTTP_BAD_REQUEST, "the body must be a JSON object");
        json_decref(tree);
        tree = NULL;
    }
    return tree;
}

bool outline_array(span text, const json_t *member, span *array) {
    if (!json_is_array(member)) {
        return false;
    }
    *array = (span){text.at + json_integer_value(json_array_get(member, 0)),
                    text.at + json_integer_value(json_array_get(member, 1))};
    return true;
}
