/* cuBLAS and cuDNN, as plain loops over the definitions in their manuals. */
#include <cublas_v2.h>
#include <cudnn.h>

#include "mock.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

struct cublasContext {
    CUstream stream;
    void *workspace;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    ENTER();
    *handle = calloc(1, sizeof **handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    *handle = (struct cublasContext){.stream = stream};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    handle->workspace = bytes ? mock_memory(workspace) : NULL;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    REQUIRE(handle);
    return mode == CUBLAS_DEFAULT_MATH ? 0 : mock_enter("cuBLAS with TF32", true);
}

/* Element (row, column) of matrix `i` is at i * batch + row * down + column * across. */
typedef struct matrices {
    float *data;
    long long batch, down, across;
} matrices;

typedef struct product {
    matrices c, a, b;
    int count, m, n, k;
    float alpha, beta;
} product;

static matrices column_major(const float *data, cublasOperation_t order, int rows, int columns,
                             int leading, long long batch) {
    bool is_plain = order == CUBLAS_OP_N;
    REQUIRE(leading >= (is_plain ? rows : columns));
    return (matrices){mock_memory(data), batch, is_plain ? 1 : leading, is_plain ? leading : 1};
}

static float *element(matrices of, int index, int row, int column) {
    return of.data + index * of.batch + row * of.down + column * of.across;
}

static void multiply(const void *data) {
    const product *self = data;
    for (int at = 0; at < self->count * self->m * self->n; at++) {
        int index = at / self->n / self->m;
        int row = at / self->n % self->m;
        int column = at % self->n;
        double sum = 0;
        for (int i = 0; i < self->k; i++) {
            sum += (double)*element(self->a, index, row, i) * *element(self->b, index, i, column);
        }
        float *c = element(self->c, index, row, column);
        *c = self->alpha * (float)sum + (self->beta != 0 ? self->beta * *c : 0);
    }
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t a_order,
                                         cublasOperation_t b_order, int m, int n, int k,
                                         const float *alpha, const float *a, int lda,
                                         long long a_batch, const float *b, int ldb,
                                         long long b_batch, const float *beta, float *c, int ldc,
                                         long long c_batch, int count) {
    ENTER();
    REQUIRE(handle->workspace);
    product work = {.c = column_major(c, CUBLAS_OP_N, m, n, ldc, c_batch),
                    .a = column_major(a, a_order, m, k, lda, a_batch),
                    .b = column_major(b, b_order, k, n, ldb, b_batch),
                    .count = count,
                    .m = m,
                    .n = n,
                    .k = k,
                    .alpha = *alpha,
                    .beta = *beta};
    mock_queue(handle->stream, multiply, &work, sizeof work);
    return CUBLAS_STATUS_SUCCESS;
}

struct cudnnContext {
    CUstream stream;
};

typedef struct cudnnTensorStruct {
    int n, c, h, w;
} tensor;

typedef struct cudnnConvolutionStruct {
    int pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w, groups;
} windows;

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    ENTER();
    *handle = calloc(1, sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *made) {
    *made = calloc(1, sizeof **made);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t *made) {
    return cudnnCreateTensorDescriptor((cudnnTensorDescriptor_t *)made);
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t *made) {
    *made = calloc(1, sizeof **made);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t self, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
    REQUIRE(format == CUDNN_TENSOR_NCHW && type == CUDNN_DATA_FLOAT);
    *self = (tensor){n, c, h, w};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t self, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
    return cudnnSetTensor4dDescriptor((tensor *)self, format, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t self, int pad_h,
                                              int pad_w, int u, int v, int dilation_h,
                                              int dilation_w, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type) {
    REQUIRE(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT);
    *self = (windows){pad_h, pad_w, u, v, dilation_h, dilation_w, 1};
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t self, int groups) {
    self->groups = groups;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t self, cudnnMathType_t type) {
    REQUIRE(self);
    return type == CUDNN_FMA_MATH ? 0 : mock_enter("cuDNN with TF32", true);
}

/* The best needs more than any workspace, and the next a little. */
static size_t workspace_of(cudnnConvolutionFwdAlgo_t algorithm) {
    return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT ? SIZE_MAX : 64;
}

cudnnStatus_t
cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                       cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t how,
                                       cudnnTensorDescriptor_t y, int most, int *count,
                                       cudnnConvolutionFwdAlgoPerf_t *ranking) {
    ENTER();
    REQUIRE(handle && x && w && how && y && most >= 2);
    ranking[0] = (cudnnConvolutionFwdAlgoPerf_t){.algo = CUDNN_CONVOLUTION_FWD_ALGO_FFT};
    ranking[1] = (cudnnConvolutionFwdAlgoPerf_t){.algo = CUDNN_CONVOLUTION_FWD_ALGO_GEMM};
    *count = 2;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t handle, cudnnTensorDescriptor_t x,
                                        cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t how,
                                        cudnnTensorDescriptor_t y,
                                        cudnnConvolutionFwdAlgo_t algorithm, size_t *bytes) {
    REQUIRE(handle && x && w && how && y);
    *bytes = workspace_of(algorithm);
    return CUDNN_STATUS_SUCCESS;
}

typedef struct convolution {
    tensor x, w, y;
    windows how;
    const float *inputs, *weights;
    float *outputs;
    float alpha, beta;
} convolution;

static float one_result(const convolution *self, int image, int filter, int row, int column) {
    const float *weight = self->weights + filter * self->w.c * self->w.h * self->w.w;
    int first = image * self->x.c + filter / (self->y.c / self->how.groups) * self->w.c;
    double sum = 0;
    for (int tap = 0; tap < self->w.c * self->w.h * self->w.w; tap++) {
        int channel = first + tap / self->w.w / self->w.h;
        int h = row * self->how.stride_h + tap / self->w.w % self->w.h * self->how.dilation_h -
                self->how.pad_h;
        int w =
            column * self->how.stride_w + tap % self->w.w * self->how.dilation_w - self->how.pad_w;
        if (h >= 0 && h < self->x.h && w >= 0 && w < self->x.w) {
            sum += (double)weight[tap] * self->inputs[(channel * self->x.h + h) * self->x.w + w];
        }
    }
    return (float)sum;
}

static void convolve(const void *data) {
    const convolution *self = data;
    tensor y = self->y;
    for (int at = 0; at < y.n * y.c * y.h * y.w; at++) {
        float sum =
            one_result(self, at / y.w / y.h / y.c, at / y.w / y.h % y.c, at / y.w % y.h, at % y.w);
        self->outputs[at] =
            self->alpha * sum + (self->beta != 0 ? self->beta * self->outputs[at] : 0);
    }
}

static int results_along(int length, int pad, int taps, int dilation, int stride) {
    return 1 + (length + 2 * pad - ((taps - 1) * dilation + 1)) / stride;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void *alpha,
                                      cudnnTensorDescriptor_t x, const void *inputs,
                                      cudnnFilterDescriptor_t filter, const void *weights,
                                      cudnnConvolutionDescriptor_t how,
                                      cudnnConvolutionFwdAlgo_t algorithm, void *workspace,
                                      size_t bytes, const void *beta, cudnnTensorDescriptor_t y,
                                      void *outputs) {
    ENTER();
    if (algorithm != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM) {
        unsigned refusal = mock_enter("ranked algorithm", true);
        if (refusal) {
            return refusal;
        }
    }
    const tensor *w = (const tensor *)filter;
    REQUIRE(mock_memory(workspace) && bytes >= workspace_of(algorithm));
    REQUIRE(x->n == y->n && x->c == w->c * how->groups && y->c == w->n);
    REQUIRE(y->h == results_along(x->h, how->pad_h, w->h, how->dilation_h, how->stride_h));
    REQUIRE(y->w == results_along(x->w, how->pad_w, w->w, how->dilation_w, how->stride_w));
    convolution work = {*x,
                        *w,
                        *y,
                        *how,
                        mock_memory(inputs),
                        mock_memory(weights),
                        mock_memory(outputs),
                        *(const float *)alpha,
                        *(const float *)beta};
    mock_queue(handle->stream, convolve, &work, sizeof work);
    return CUDNN_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
