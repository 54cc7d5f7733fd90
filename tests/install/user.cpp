// A C++ user of the installed library, which prints what examples/run_model.c does for a matrix.
#include <iostream>
#include <memory>
#include <stdexcept>

#include <sluice/sluice.h>

namespace {

template <typename T> using owned = std::unique_ptr<T, void (*)(T *)>;

void check(sl_status status) {
    const owned<sl_error> error(status, sl_status_release);
    if (error) {
        throw std::runtime_error(sl_status_message(status));
    }
}

template <typename T, typename Create> owned<T> make(void (*release)(T *), Create create) {
    T *made = nullptr;
    check(create(&made));
    return owned<T>(made, release);
}

void run(const char *model_path, const char *input_path) {
    auto runtime = make(sl_runtime_release,
                        [](sl_runtime **made) { return sl_runtime_create(nullptr, made); });
    auto model = make(sl_model_release, [&](sl_model **made) {
        return sl_model_load(runtime.get(), model_path, nullptr, made);
    });
    auto x =
        make(sl_value_release, [&](sl_value **made) { return sl_value_read(input_path, made); });
    auto y = make(sl_value_release, [&](sl_value **made) {
        const sl_input input{"x", x.get()};
        return sl_model_run(model.get(), &input, 1, made, nullptr);
    });
    const int64_t *dims = sl_value_dims(y.get());
    std::cout << "y: " << sl_dtype_name(sl_value_dtype(y.get())) << " [" << dims[0] << ','
              << dims[1] << "], starting with " << *static_cast<float *>(sl_value_data(y.get()))
              << '\n';
}

} // namespace

int main(int count, char **arguments) {
    try {
        if (count != 3) {
            throw std::runtime_error("usage: user MODEL INPUT");
        }
        run(arguments[1], arguments[2]);
        return 0;
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
