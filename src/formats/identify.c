/* The signatures of files that get mistaken for models and tensors. */
#include "formats/identify.h"

#include <string.h>
#include <strings.h>

#include "base/numbers.h"

enum {
    HEAD_BYTES = 256
};

typedef struct signature {
    size_t offset;
    const char *bytes;
    sl_file_kind kind;
} signature;

#define EXPORT_FROM_PYTORCH "load it in PyTorch and export it with torch.onnx.export"
#define CONVERT_PICTURE "`sluice run -i` reads only PNG and JPEG pictures"
#define FIND_ONNX "look for an ONNX version of the model, or export one"

static const signature signatures[] = {
    {0, "\x93NUMPY", {"a NumPy .npy array", "pass it as an input", false}},
    {0, "GGUF", {"a GGUF file", FIND_ONNX, false}},
    {4, "ORTM", {"an ORT format model", "use the .onnx file that it was made from", false}},
    {4, "TFL3", {"a TFLite model", "convert it with tf2onnx", false}},
    {0, "\x89HDF", {"an HDF5 file, as Keras saves", "convert it with tf2onnx", false}},
    {0, "\x1f\x8b", {"a gzip archive", "unpack it first", true}},
    {0, "BZh", {"a bzip2 archive", "unpack it first", true}},
    {1, "7zXZ", {"an xz archive", "unpack it first", true}},
    {0, "\x28\xb5\x2f\xfd", {"a Zstandard archive", "unpack it first", true}},
    {0, "\x89PNG", {"a PNG image", "give the path of the .onnx file", false}},
    {0, "\xff\xd8\xff", {"a JPEG image", "give the path of the .onnx file", false}},
    {8, "WEBP", {"a WebP image", CONVERT_PICTURE, true}},
    {0, "GIF8", {"a GIF image", CONVERT_PICTURE, true}},
    {0, "BM", {"a BMP image", CONVERT_PICTURE, true}},
    {0, "II*", {"a TIFF image", CONVERT_PICTURE, true}},
    {4, "ftyphei", {"a HEIC image", CONVERT_PICTURE, true}},
    {4, "ftypavi", {"an AVIF image", CONVERT_PICTURE, true}},
    {8, "WAVE", {"a WAV recording", "save its samples with numpy.save", true}},
};

static const sl_file_kind empty = {"empty", "download or write it again", true};
static const sl_file_kind lfs = {"a Git LFS pointer", "run `git lfs pull` to fetch it", true};
static const sl_file_kind checkpoint = {"a PyTorch checkpoint", EXPORT_FROM_PYTORCH, false};
static const sl_file_kind pickle = {"a Python pickle, such as a PyTorch checkpoint",
                                    EXPORT_FROM_PYTORCH, false};
static const sl_file_kind npz = {"a NumPy .npz archive", "unzip it to get its .npy files", true};
static const sl_file_kind zip = {"a zip archive, such as a PyTorch checkpoint",
                                 "unpack it, or export the checkpoint with torch.onnx.export",
                                 false};
static const sl_file_kind safetensors = {"a safetensors file (weights without a graph)", FIND_ONNX,
                                         false};
static const sl_file_kind html = {
    "an HTML page", "the download gave a web page, so fetch it again from its direct link", true};
static const sl_file_kind json = {"JSON text", "give the path of the .onnx file", false};
static const sl_file_kind text = {"a text file", "give the path of the binary .onnx file", false};

static bool contains(const char *head, size_t size, const char *part) {
    return memmem(head, size, part, strlen(part)) != NULL;
}

static const sl_file_kind *identify_text(const char *head, size_t size) {
    size_t ascii = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)head[i];
        if (byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t') {
            return NULL;
        }
        ascii += byte < 0x80;
    }
    if (ascii * 2 < size) {
        return NULL;
    }
    if (strstr(head, "version https://git-lfs") == head) {
        return &lfs;
    }
    const char *start = head + strspn(head, " \t\r\n\xef\xbb\xbf"); /* and a byte-order mark */
    if (start[0] == '<' && (strcasestr(start, "html") || strcasestr(start, "<head"))) {
        return &html;
    }
    return start[0] == '{' || start[0] == '[' ? &json : &text;
}

const sl_file_kind *sl_file_identify(const sl_file *file) {
    char head[HEAD_BYTES + 1] = {0};
    size_t size = sl_size_min(file->stamp.size, HEAD_BYTES);
    sl_status status = sl_file_read(file, 0, head, size);
    if (status || size == 0) {
        sl_status_release(status);
        return size == 0 ? &empty : NULL;
    }
    for (const signature *each = signatures; each < signatures + SL_COUNT_OF(signatures); each++) {
        if (strncmp(head + each->offset, each->bytes, strlen(each->bytes)) == 0) {
            return &each->kind;
        }
    }
    if (memcmp(head, "PK\x03\x04", 4) == 0) { /* the first member's name follows */
        if (contains(head, size, ".pkl")) {
            return &checkpoint;
        }
        return contains(head, size, ".npy") ? &npz : &zip;
    }
    if (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5 && head[8] != '{') {
        return &pickle;
    }
    if (memcmp(head + 4, "\0\0\0\0{", 5) == 0) { /* a 64-bit length, then JSON */
        return &safetensors;
    }
    return identify_text(head, size);
}

bool sl_file_kind_is_stand_in(const sl_file_kind *kind) {
    return kind == &lfs || kind == &html;
}
