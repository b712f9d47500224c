"""Small scanner files with known values, laid out by each vendor's conventions."""

import json
import struct

import nibabel as nib
import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

SHAPE = (6, 5, 4)
TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MANUFACTURERS = {
    "philips": "Philips Medical Systems",
    "siemens": "SIEMENS",
    "ge": "GE MEDICAL SYSTEMS",
    "canon": "CANON_MEC",
    "uih": "UIH",
}


def affine(angles=(10, -20, 30), spacing=(0.8, 1.1, 2.5), origin=(-31, 12, 7)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * spacing
    matrix[:3, 3] = origin
    return matrix


AFFINE = affine()


def levels(seed=0, repeats=1, shape=SHAPE):
    """Stored 12-bit values, (repeat, x, y, z)."""
    return np.random.default_rng(seed).integers(0, 4096, (repeats, *shape)).astype(np.uint16)


def complex_values(seed=0, repeats=2, shape=SHAPE):
    parts = np.random.default_rng(seed).normal(0, 100, (2, repeats, *shape))
    return (parts[0] + 1j * parts[1]).astype(np.complex64)


def save_nifti(path, repeats, matrix=AFFINE, **sidecar):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(repeats[0] if len(repeats) == 1 else np.moveaxis(repeats, 0, -1), matrix), path)
    if sidecar:
        path.with_name(path.name.split(".")[0] + ".json").write_text(json.dumps(sidecar))
    return path


def uid(*words):
    return generate_uid(entropy_srcs=[repr(words)])


def decimals(values):
    return [f"{value:.9g}" for value in np.ravel(values)]


def _image(vendor, series, patient, pixels):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.SOPClassUID, image.SOPInstanceUID = MRImageStorage, generate_uid()
    image.SpecificCharacterSet = "ISO_IR 100"
    image.PatientName, image.PatientID, image.PatientBirthDate = f"Müller^{patient}", f"ID-{patient}", "19700203"
    image.StudyInstanceUID, image.FrameOfReferenceUID = uid(patient), uid(patient, "frame")
    image.SeriesInstanceUID, image.SeriesNumber, image.SeriesDescription = uid(patient, series), series, "PD knee"
    image.StudyDate, image.StudyTime, image.StudyID = "20240102", "101500", "1"
    image.Modality, image.Manufacturer, image.BodyPartExamined = "MR", MANUFACTURERS[vendor], "BRAIN"
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.Rows, image.Columns = pixels.shape[-2:]
    image.BitsAllocated, image.BitsStored, image.HighBit = 16, 16, 15
    image.PixelRepresentation = int(pixels.dtype.kind == "i")
    image.PixelData = pixels.tobytes()
    return image


def _place(target, matrix, z):
    lps = TO_LPS @ matrix
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    target.ImagePositionPatient = decimals((lps @ (0, 0, z, 1))[:3])
    target.ImageOrientationPatient = decimals((lps[:3, :2] / spacing[:2]).T)
    target.PixelSpacing = decimals(spacing[1::-1])
    target.SliceThickness = target.SpacingBetweenSlices = decimals(spacing[2])[0]


def philips_tags(target, letter, zero, scale):
    target.ImageType = ["ORIGINAL", "PRIMARY", "PHASE MAP" if letter == "P" else f"{letter}_SE", letter, "SE"]
    target.RescaleSlope, target.RescaleIntercept = "1.5", decimals(-1.5 * zero)[0]  # what the console displays
    block = target.private_block(0x2005, "Philips MR Imaging DD 001", create=True)
    block.add_new(0x0D, "FL", zero)
    block.add_new(0x0E, "FL", scale)
    block.add_new(0x11, "CS", letter)


def classic(stored, letter="M", vendor="siemens", series=3, patient="Ann", matrix=AFFINE, scale=1.0, **attributes):
    """One dataset for each slice of each repeat. `scale` is Philips's scale slope, for all slices or for each."""
    images = []
    for repeat, volume in enumerate(stored, 1):
        for z in range(volume.shape[2]):
            image = _image(vendor, series, patient, volume[:, :, z].T)
            _place(image, matrix, z)
            image.ScanningSequence, image.SequenceVariant, image.MRAcquisitionType = "SE", "NONE", "2D"
            image.EchoTime, image.RepetitionTime, image.AcquisitionTime, image.InstanceNumber = 30, 900, "101530", 1
            if vendor == "siemens":
                image.ImageType, image.AcquisitionNumber = ["ORIGINAL", "PRIMARY", letter, "ND"], repeat
            else:
                image.TemporalPositionIdentifier = repeat
            if vendor == "philips":
                slice_scale = float(np.broadcast_to(scale, volume.shape[2])[z])
                philips_tags(image, letter, 0.0 if letter == "M" else 2047.5, slice_scale)
            if vendor == "ge":
                image.ImageType = ["ORIGINAL", "PRIMARY", "OTHER"]
                image.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", "MPRI".index(letter))
            image.update(attributes)
            images.append(image)
    return images


def enhanced(stored_by_letter, scales, matrix=AFFINE):
    """One Philips file with every component, repeat and slice as a frame, in a shuffled order."""
    frames = []
    for letter, stored in stored_by_letter.items():
        for repeat, volume in enumerate(stored, 1):
            for z in range(volume.shape[2]):
                groups, place, content, kind, private = (Dataset() for _ in range(5))
                _place(place, matrix, z)
                content.TemporalPositionIndex = repeat
                kind.FrameType = ["ORIGINAL", "PRIMARY", "T1", "NONE"]
                kind.ComplexImageComponent = {"M": "MAGNITUDE", "P": "PHASE", "R": "REAL", "I": "IMAGINARY"}[letter]
                philips_tags(private, letter, 0.0 if letter == "M" else 2047.5, scales[letter])
                _place(private, matrix, z + 0.5)  # Philips's private position is not the voxel's centre
                groups.PlanePositionSequence, groups.FrameContentSequence = [place], [content]
                groups.MRImageFrameTypeSequence = [kind]
                groups.add_new(0x20050014, "LO", "Philips MR Imaging DD 005")
                groups.add_new(0x2005140F, "SQ", [private])
                frames.append((groups, volume[:, :, z].T))
    frames = [frames[index] for index in np.random.default_rng(0).permutation(len(frames))]
    image = _image("philips", 301, "Ann", np.stack([pixels for _, pixels in frames]))
    image.SOPClassUID, image.NumberOfFrames = EnhancedMRImageStorage, len(frames)
    image.ImageType, image.ComplexImageComponent = ["ORIGINAL", "PRIMARY", "T1", "MIXED"], "MIXED"
    shared, echo = Dataset(), Dataset()
    echo.EffectiveEchoTime = 30.0
    shared.MREchoSequence = [echo]
    image.SharedFunctionalGroupsSequence = [shared]
    image.PerFrameFunctionalGroupsSequence = [groups for groups, _ in frames]
    return image


def _csa_header(**fields):
    data = b"SV10\4\3\2\1" + struct.pack("<2I", len(fields), 77)
    for name, values in fields.items():
        vr = b"US" if isinstance(values[0], int) else b"FD"
        data += struct.pack("<64si4s3i", name.encode(), len(values), vr, 3, 6, 77)
        for text in [f"{value}\0".encode() for value in values] + [b""] * (6 - len(values)):
            data += struct.pack("<4i", len(text), len(text), 77, len(text)) + text + b"\0" * (-len(text) % 4)
    return data


def mosaics(stored, matrix=AFFINE, **fields):
    images = []
    for repeat, volume in enumerate(stored, 1):
        nx, ny, nz = volume.shape
        across = int(np.ceil(np.sqrt(nz)))
        sheet = np.zeros((1, nx * across, ny * across, 1), volume.dtype)
        for z in range(nz):
            x, y = z % across * nx, z // across * ny
            sheet[0, x : x + nx, y : y + ny, 0] = volume[:, :, z]
        corner = matrix.copy()
        corner[:, 3] = matrix @ (-nx * (across - 1) / 2, -ny * (across - 1) / 2, 0, 1)
        (image,) = classic(sheet, matrix=corner, AcquisitionNumber=repeat)
        image.ImageType = ["ORIGINAL", "PRIMARY", "M", "ND", "MOSAIC"]
        step = (TO_LPS @ matrix)[:3, 2]
        header = _csa_header(
            NumberOfImagesInMosaic=[nz], SliceNormalVector=(step / np.linalg.norm(step)).tolist(), **fields
        )
        image.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", header)
        images.append(image)
    return images


def grids(stored, matrix=AFFINE):
    """UIH's: as few rows of tiles as hold the slices, each of which has its own position and time."""
    images = []
    for repeat, volume in enumerate(stored, 1):
        nx, ny, nz = volume.shape
        across = int(np.ceil(np.sqrt(nz)))
        sheet, items = np.zeros((1, nx * across, ny * -(-nz // across), 1), volume.dtype), []
        for z in range(nz):
            x, y = z % across * nx, z // across * ny
            sheet[0, x : x + nx, y : y + ny, 0] = volume[:, :, z]
            items.append(Dataset())
            items[z].AcquisitionTime = f"{101530 + 0.9 * repeat + z / 16:.4f}"
            items[z].ImagePositionPatient = decimals((TO_LPS @ matrix @ (0, 0, z, 1))[:3])
        (image,) = classic(sheet, vendor="uih", matrix=matrix, InstanceNumber=repeat)
        image.ImageType = ["ORIGINAL", "PRIMARY", "M", "VFRAME"]
        del image.ImagePositionPatient, image.AcquisitionTime, image.TemporalPositionIdentifier
        block = image.private_block(0x65, "Image Private Header", create=True)
        block.add_new(0x50, "DS", nz)
        block.add_new(0x51, "SQ", items)
        images.append(image)
    return images


def save_dicom(folder, images, syntax=None):
    """Saves in a shuffled order and without extensions, and returns the paths in the order of `images`."""
    folder.mkdir(parents=True, exist_ok=True)
    first = len(list(folder.iterdir()))
    paths = [folder / f"IM{first + number:04}" for number in np.random.default_rng(1).permutation(len(images))]
    for image, path in zip(images, paths, strict=True):
        if syntax:
            image.file_meta.TransferSyntaxUID = syntax
        image.save_as(path, enforce_file_format=True)
    return paths


def save_parrec(path, volumes, patient="Müller"):
    """`volumes` are dicts of stored (x, y, z), type, dynamic, echo, intercept, slope, scale. Rows are shuffled."""
    nx, ny, nz = volumes[0]["stored"].shape
    rows = [(volume, z) for volume in volumes for z in range(nz)]
    rows = [rows[index] for index in np.random.default_rng(2).permutation(len(rows))]
    general = {
        "Patient name": patient,
        "Acquisition nr": 7,
        "Max. number of slices/locations": nz,
        "Max. number of dynamics": 1,
        "Repetition time [ms]": 900.0,
        "Angulation midslice(ap,fh,rl)[degr]": "0 0 0",
        "Off Centre midslice(ap,fh,rl) [mm]": "0 0 0",
    }
    lines = ["# CLINICAL TRYOUT  Research image export tool  V4.2", *(f".  {k} : {v}" for k, v in general.items()), "#"]
    for index, (volume, z) in enumerate(rows):
        row = {"type": 0, "dynamic": 1, "echo": 1, "intercept": 0, "slope": 2, "scale": 1} | volume
        lines.append(
            f"{z + 1} {row['echo']} {row['dynamic']} 1 {row['type']} 2 {index} 16 100 {nx} {ny} {row['intercept']} "
            f"{row['slope']} {np.broadcast_to(row['scale'], nz)[z]} 0 0 0 0 0 0 {3 * z} 0 2 1 0 1 0 2 1.5 1.25 "
            f"{10 * row['echo']} 0 0 0 1 90 0 0 0 1 0 1 1 0 0 0 0 0 1"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\r\n".join([*lines, "# === END"]).encode("cp1252"))
    data = b"".join(volume["stored"][:, :, z].T.tobytes() for volume, z in rows)
    path.with_suffix(".REC" if path.suffix.isupper() else ".rec").write_bytes(data)
    return path


def assert_same_in_space(volume, matrix, expected, expected_matrix, atol, millimetres=1e-3):
    """Every voxel has the value of the voxel at its place in the other image, whatever the order of their axes."""
    assert volume.size == expected.size
    indices = np.indices(volume.shape).reshape(3, -1).T
    places = nib.affines.apply_affine(matrix, indices)
    others = np.rint(nib.affines.apply_affine(np.linalg.inv(expected_matrix), places)).astype(int)
    assert others.min() == 0
    np.testing.assert_allclose(nib.affines.apply_affine(expected_matrix, others), places, atol=millimetres, rtol=0)
    np.testing.assert_allclose(volume.ravel(), expected[tuple(others.T)], atol=atol, rtol=0)
