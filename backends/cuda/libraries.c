/* Matrix products and convolutions, in full float32 unless TF32 has been asked for. */
#include <cublas_v2.h>
#include <cudnn.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/lane.h"

enum {
    /* As its manual advises for most GPUs. Without one, cuBLAS would allocate inside each graph. */
    PRODUCT_WORKSPACE_BYTES = 4 << 20,
    REMEMBERED_CHOICES = 128 /* more than a model has kinds of convolution */
};

typedef struct choice {
    convolution shape;
    cudnnConvolutionFwdAlgo_t algorithm;
} choice;

struct libraries {
    cublasHandle_t blas;
    CUdeviceptr workspace;
    bool blas_is_ready;

    cudnnHandle_t dnn;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t w;
    cudnnConvolutionDescriptor_t windows;
    bool dnn_is_ready;
    size_t choice_count; /* of all time; the newest are kept */
    choice choices[REMEMBERED_CHOICES];
};

#define BLAS(function, ...) TRY(check_blas(device, function(__VA_ARGS__), #function))
#define DNN(function, ...) TRY(check_dnn(device, function(__VA_ARGS__), #function))

static sl_status check_blas(const accelerator *device, cublasStatus_t result, const char *call) {
    return result == CUBLAS_STATUS_SUCCESS
               ? SL_OK
               : fail(device->host, SL_CODE_DEVICE, "%s: %s", call, cublasGetStatusString(result));
}

static sl_status check_dnn(const accelerator *device, cudnnStatus_t result, const char *call) {
    return result == CUDNN_STATUS_SUCCESS
               ? SL_OK
               : fail(device->host, SL_CODE_DEVICE, "%s: %s", call, cudnnGetErrorString(result));
}

static libraries *libraries_of(lane *owner) {
    return owner->libraries = owner->libraries ? owner->libraries : calloc(1, sizeof(libraries));
}

/* After an error, the next call goes on with what is missing. Setting the stream resets the
 * workspace, so it comes first. */
static sl_status start_blas(const accelerator *device, libraries *self, CUstream stream) {
    if (!self->blas) {
        cublasHandle_t handle = NULL;
        BLAS(cublasCreate, &handle);
        self->blas = handle;
    }
    if (!self->workspace) {
        TRY(CALL(device, cuMemAlloc, &self->workspace, PRODUCT_WORKSPACE_BYTES));
    }
    BLAS(cublasSetStream, self->blas, stream);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    BLAS(cublasSetWorkspace, self->blas, (void *)self->workspace, PRODUCT_WORKSPACE_BYTES);
    BLAS(cublasSetMathMode, self->blas,
         device->processor->allows_tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH);
    self->blas_is_ready = true;
    return SL_OK;
}

static cublasOperation_t order_of(matrix operand) {
    return operand.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/* cuBLAS is column-major, so it sees each matrix transposed, and is asked for b x a. */
sl_status libraries_multiply(const accelerator *device, lane *owner, const product *shape,
                             void *const *tensors) {
    libraries *self = libraries_of(owner);
    if (!self) {
        return out_of_memory(device->host);
    }
    TRY(self->blas_is_ready ? SL_OK : start_blas(device, self, owner->stream));
    BLAS(cublasSgemmStridedBatched, self->blas, order_of(shape->b), order_of(shape->a), shape->n,
         shape->m, shape->k, &shape->alpha, tensors[2], shape->b.stride, shape->b.batch_stride,
         tensors[1], shape->a.stride, shape->a.batch_stride, &shape->beta, tensors[0],
         shape->y.stride, shape->y.batch_stride, shape->batch);
    return SL_OK;
}

/* cuDNN's manual asks that a process's first handle be made before any other is begun. */
static cudnnStatus_t create_dnn_in_turn(cudnnHandle_t *handle) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&turn);
    cudnnStatus_t result = cudnnCreate(handle);
    pthread_mutex_unlock(&turn);
    return result;
}

static sl_status start_dnn(const accelerator *device, libraries *self, CUstream stream) {
    if (!self->dnn) {
        cudnnHandle_t handle = NULL;
        TRY(check_dnn(device, create_dnn_in_turn(&handle), "cudnnCreate"));
        self->dnn = handle;
    }
    DNN(cudnnSetStream, self->dnn, stream);
    cudnnStatus_t result = self->x ? CUDNN_STATUS_SUCCESS : cudnnCreateTensorDescriptor(&self->x);
    result = result || self->y ? result : cudnnCreateTensorDescriptor(&self->y);
    result = result || self->w ? result : cudnnCreateFilterDescriptor(&self->w);
    result = result || self->windows ? result : cudnnCreateConvolutionDescriptor(&self->windows);
    self->dnn_is_ready = result == CUDNN_STATUS_SUCCESS;
    return check_dnn(device, result, "creating cuDNN's descriptors");
}

/* Unlike cuBLAS, cuDNN uses TF32 by default. */
static sl_status describe(const accelerator *device, libraries *self, const convolution *shape) {
    slide tall = shape->tall;
    slide wide = shape->wide;
    DNN(cudnnSetTensor4dDescriptor, self->x, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, shape->images,
        shape->channels, tall.input, wide.input);
    DNN(cudnnSetTensor4dDescriptor, self->y, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, shape->images,
        shape->filters, tall.output, wide.output);
    DNN(cudnnSetFilter4dDescriptor, self->w, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, shape->filters,
        shape->channels / shape->groups, tall.taps, wide.taps);
    DNN(cudnnSetConvolution2dDescriptor, self->windows, tall.before, wide.before, tall.stride,
        wide.stride, tall.dilation, wide.dilation, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    DNN(cudnnSetConvolutionGroupCount, self->windows, shape->groups);
    DNN(cudnnSetConvolutionMathType, self->windows,
        device->processor->allows_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH);
    return SL_OK;
}

/* The first in cuDNN's ranking that fits the workspace. The implicit product needs none. */
static cudnnConvolutionFwdAlgo_t rank_algorithms(libraries *self, size_t workspace_bytes) {
    cudnnConvolutionFwdAlgoPerf_t ranking[2 * CUDNN_CONVOLUTION_FWD_ALGO_COUNT];
    int count = 0;
    cudnnStatus_t result = cudnnGetConvolutionForwardAlgorithm_v7(
        self->dnn, self->x, self->w, self->windows, self->y, COUNT_OF(ranking), &count, ranking);
    for (int i = 0; result == CUDNN_STATUS_SUCCESS && i < count; i++) {
        size_t bytes = 0; /* asked again, since the ranking's may be for another math type */
        if (ranking[i].status == CUDNN_STATUS_SUCCESS &&
            cudnnGetConvolutionForwardWorkspaceSize(self->dnn, self->x, self->w, self->windows,
                                                    self->y, ranking[i].algo,
                                                    &bytes) == CUDNN_STATUS_SUCCESS &&
            bytes <= workspace_bytes) {
            return ranking[i].algo;
        }
    }
    return CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
}

static choice *choose(libraries *self, const convolution *shape) {
    for (size_t i = 0; i < self->choice_count && i < REMEMBERED_CHOICES; i++) {
        if (memcmp(&self->choices[i].shape, shape, sizeof *shape) == 0) {
            return &self->choices[i];
        }
    }
    choice *made = &self->choices[self->choice_count++ % REMEMBERED_CHOICES];
    *made = (choice){*shape, rank_algorithms(self, (size_t)shape->workspace_bytes)};
    return made;
}

static cudnnStatus_t forward(libraries *self, const choice *how, void *const *tensors) {
    const float alpha = 1;
    const float beta = how->shape.accumulates ? 1 : 0;
    return cudnnConvolutionForward(self->dnn, &alpha, self->x, tensors[1], self->w, tensors[2],
                                   self->windows, how->algorithm, tensors[3],
                                   (size_t)how->shape.workspace_bytes, &beta, self->y, tensors[0]);
}

sl_status libraries_convolve(const accelerator *device, lane *owner, const convolution *shape,
                             void *const *tensors) {
    libraries *self = libraries_of(owner);
    if (!self) {
        return out_of_memory(device->host);
    }
    TRY(self->dnn_is_ready ? SL_OK : start_dnn(device, self, owner->stream));
    TRY(describe(device, self, shape));
    /* A view may start at any element, and the faster algorithms load 16 bytes at a time. */
    bool is_aligned =
        (on_device(tensors[0]) | on_device(tensors[1]) | on_device(tensors[2])) % 16 == 0;
    choice plain = {*shape, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM};
    choice *how = is_aligned ? choose(self, shape) : &plain;
    cudnnStatus_t result = forward(self, how, tensors);
    /* The ranking is a guess: only this call says whether an algorithm takes the shape. */
    if (CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED &&
        how->algorithm != plain.algorithm) {
        *how = plain;
        result = forward(self, how, tensors);
    }
    return check_dnn(device, result, "cudnnConvolutionForward");
}
